"""Serves a workflow, bare or behind agents that wrap it, with its checkpoints in the host's store."""

from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection
from contextlib import aclosing
from contextvars import ContextVar
from typing import Any

from agent_framework import (
    AgentExecutor,
    AgentResponse,
    AgentResponseUpdate,
    Content,
    ContextProvider,
    FunctionInvocationContext,
    Message,
    SessionContext,
    Workflow,
    WorkflowEvent,
    function_middleware,
)

from agenthost import Adapter, Inspection, MessageBreak, Output, Reasoning, ToolCall, Turn, Usage
from agenthost.adapters import CONSTRAINTS, HINTS, INPUTS, WORKFLOW_CHECKPOINTING
from agenthost.adapters.agent_framework import graphs, private, sessions
from agenthost.adapters.agent_framework.agents import closing, started
from agenthost.adapters.agent_framework.discovery import Parts
from agenthost.adapters.agent_framework.guard import WorkflowGuard
from agenthost.adapters.agent_framework.options import storage_problems
from agenthost.adapters.agent_framework.pickling import Codec
from agenthost.adapters.agent_framework.replies import TOOL_FAILED, Reply, token_counts, tool_call
from agenthost.adapters.agent_framework.runs import WorkflowRun

# The author's agents are shared by all turns, and find the running one here.
_run: ContextVar[WorkflowRun] = ContextVar("agenthost_workflow_run")
_relay: ContextVar["_Relay"] = ContextVar("agenthost_workflow_relay")


class WorkflowAdapter(Adapter):
    """`wrapper` is the registered agent that holds the workflow, if there is one."""

    def __init__(
        self, workflow: Workflow, wrapper: Any, parts: Parts, *, may_store: bool, types: Collection[type]
    ) -> None:
        self._workflow, self._wrapper, self._parts, self._may_store = workflow, wrapper, parts, may_store
        self._shape = Inspection(shape=graphs.shape_of(workflow))
        self._codec = Codec(workflow, parts, types)
        for agent in parts.agents:
            if _OBSERVER not in agent.context_providers:
                agent.context_providers.append(_OBSERVER)

    async def inspect(self) -> Inspection:
        graphs.mark_as_template(self._workflow)
        problems = storage_problems(self._parts.agents, allowed=self._may_store)
        if problem := graphs.problem_with(self._workflow, self._parts):
            problems[WORKFLOW_CHECKPOINTING] = problem
        # An inner agent would keep an early approval in the checkpoint, unused, for any branch to run.
        together = any(isinstance(one, AgentExecutor) for one in graphs.executors_in(self._workflow))
        return Inspection(
            applies=CONSTRAINTS | INPUTS | HINTS,
            problems=problems,
            shape=self._shape.shape,
            answers_together=together,
            tools=self._parts.tool_names,
        )

    async def run(self, turn: Turn) -> AsyncGenerator[Output, None]:
        guard = WorkflowGuard()
        run = WorkflowRun(graphs.for_one_turn(self._workflow, {}), self._shape.fingerprint, self._codec, turn)
        _run.set(run)
        await run.load()
        for error in run.answer_errors:
            yield error
            yield MessageBreak()
        if run.messages or run.responses or run.in_progress:
            async with aclosing(
                self._through_wrapper(run) if self._wrapper else run.outputs(run.messages)
            ) as outputs:
                async for output in outputs:
                    yield output
        guard.finish()
        for ask in await run.asks():
            yield ask

    async def _through_wrapper(self, run: WorkflowRun) -> AsyncGenerator[Output, None]:
        _relay.set(relay := _Relay(self._workflow, run))
        session, reply = await sessions.restore(self._wrapper, run.turn), Reply()
        messages = run.messages or [_as_message(ref, response) for ref, response in run.responses.items()]
        stream = await started(self._wrapper.run(messages, stream=True, session=session))
        async with closing(stream):
            async for update in stream:
                for output in [*relay.drain(), *reply.take(update)]:
                    yield output
        for output in relay.drain():
            yield output
        sessions.keep(session, run.turn, self._parts.workflow_agents, may_store=self._may_store)


def _as_message(request_id: str, response: Any) -> Message:
    """How a WorkflowAgent's caller would have sent the response, which is what its wrappers expect."""
    if not isinstance(response, Content):
        response = Content.from_function_result(request_id, result=response)
    return Message("tool" if response.type == "function_result" else "user", [response])


class _Relay:
    """Sends a run's text through the wrappers, which may change it. Other outputs bypass them."""

    def __init__(self, registered: Workflow, run: WorkflowRun) -> None:
        self.registered = registered
        self._used = False
        self._run = run
        self._bypassing: deque[Output] = deque()

    def drain(self) -> list[Output]:
        return [self._bypassing.popleft() for _ in range(len(self._bypassing))]

    async def events(
        self, messages: list[Message], streaming: bool, **keywords: Any
    ) -> AsyncGenerator[WorkflowEvent[Any], None]:
        if self._used:
            raise RuntimeError("A hosted workflow runs once in a turn, so that it acts on an answer once.")
        self._used, number, whole = True, 0, []
        async with aclosing(self._run.outputs(messages, **keywords)) as outputs:
            async for output in outputs:
                contents = []
                match output:
                    case str():
                        contents = [Content.from_text(output)]
                    case Reasoning():
                        contents = [Content.from_text_reasoning(text=output.text)]
                    case MessageBreak():
                        number += 1
                    case _:
                        self._bypassing.append(output)
                update = AgentResponseUpdate(role="assistant", contents=contents, message_id=str(number))
                if streaming:
                    yield WorkflowEvent("output", data=update)
                elif contents:
                    whole.append(update)
        if whole:
            yield WorkflowEvent("output", data=AgentResponse.from_updates(whole))


def _relay_for(workflow: Workflow) -> Callable[..., Any] | None:
    relay = _relay.get(None)
    return relay.events if relay and relay.registered is workflow else None


class _Observer(ContextProvider):
    """Reports each inner agent's usage and approved calls. A workflow's events cover only its output."""

    async def before_run(self, *, context: SessionContext, **_: Any) -> None:
        if (run := _run.get(None)) and run.turn.approvals:
            context.extend_middleware(self.source_id, _report_approved_call)

    async def after_run(self, *, context: SessionContext, **_: Any) -> None:
        if (run := _run.get(None)) and context.response:
            await run.report(Usage(**token_counts(context.response.usage_details)))


@function_middleware
async def _report_approved_call(
    context: FunctionInvocationContext, call_next: Callable[[], Awaitable[None]]
) -> None:
    run, response = _run.get(), context.metadata.get("approval_response")
    decision = next((one for one in run.turn.approvals if response and one.ref == response.id), None)
    if decision is None:
        await call_next()
        return
    call = (decision.name, decision.arguments)
    try:
        await call_next()
    except Exception:
        await run.report(ToolCall(*call, error=TOOL_FAILED, approval_id=decision.id))
        raise
    result = Content.from_function_result("", result=context.result)
    await run.report(tool_call(*call, result, approval_id=decision.id))


_OBSERVER = _Observer("agenthost")
private.redirect_workflow_agents(_relay_for)
