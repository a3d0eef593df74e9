"""Serves a workflow, bare or behind agents that wrap it, with its checkpoints in the host's store."""

from collections import deque
from collections.abc import AsyncGenerator, Callable, Collection
from contextlib import AbstractAsyncContextManager, aclosing
from contextvars import ContextVar
from typing import Any

from agent_framework import (
    AgentExecutor,
    AgentResponse,
    AgentResponseUpdate,
    Content,
    Message,
    Workflow,
    WorkflowEvent,
)

from agenthost import (
    Adapter,
    Citation,
    Commentary,
    Inspection,
    MessageBreak,
    Output,
    Reasoning,
    Turn,
)
from agenthost.adapters import WORKFLOW_CHECKPOINTING, ToolList
from agenthost.adapters.agent_framework import (
    actions,
    graphs,
    inner_agents,
    inner_options,
    known_tools,
    opening,
    private,
    sessions,
)
from agenthost.adapters.agent_framework.agents import closing, started
from agenthost.adapters.agent_framework.discovery import Parts, is_agent
from agenthost.adapters.agent_framework.guard import WorkflowGuard
from agenthost.adapters.agent_framework.options import storage_problems
from agenthost.adapters.agent_framework.pickling import Codec
from agenthost.adapters.agent_framework.replies import Reply
from agenthost.adapters.agent_framework.runs import WorkflowRun
from agenthost.adapters.agent_framework.toolboxes import toolbox_tools

# Marks a draft on its way through the wrappers, which may keep its message id or its content.
_DRAFT = "agenthost_commentary"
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
            inner_agents.attach_to(agent)

    def opened(self) -> AbstractAsyncContextManager[Any]:
        held = (one for step in graphs.executors_in(self._workflow) for one in vars(step).values())
        return opening.opened([self._wrapper, *filter(is_agent, held)], self._parts.agents)

    async def inspect(self) -> Inspection:
        graphs.mark_as_template(self._workflow)
        problems = storage_problems(self._parts.agents, allowed=self._may_store)
        if problem := graphs.problem_with(self._workflow, self._parts):
            problems[WORKFLOW_CHECKPOINTING] = problem
        # An inner agent would keep an early approval in the checkpoint, unused, for any branch to run.
        together = any(isinstance(one, AgentExecutor) for one in graphs.executors_in(self._workflow))
        return Inspection(
            applies=inner_options.applied_by(self._workflow, self._parts),
            problems=problems,
            shape=self._shape.shape,
            answers_together=together,
            keeps_messages=True,
            tools=self._parts.tool_names,
            filters_results=self._parts.has_middleware,
        )

    async def list_tools(self) -> ToolList:
        # An executor may build an agent, or ask for an approval itself.
        is_open = not all(isinstance(one, AgentExecutor) for one in graphs.executors_in(self._workflow))
        listed = known_tools.tools_of(self._parts)
        return ToolList(listed.tools) if is_open else listed

    async def run(self, turn: Turn) -> AsyncGenerator[Output, None]:
        guard = WorkflowGuard()
        actions.record_tools(turn)
        workflow, tools = graphs.for_one_turn(self._workflow, {}), await toolbox_tools(turn)
        run = WorkflowRun(workflow, self._shape.fingerprint, self._codec, turn, tools)
        inner_agents.follow(run, inner_options.InnerOptions(turn, workflow, self._parts, tools))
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
                for output in [*relay.drain(), *_outputs_of(update, reply)]:
                    yield output
        for output in relay.drain():
            yield output
        sessions.keep(session, run.turn, self._parts.workflow_agents, may_store=self._may_store)


def _outputs_of(update: AgentResponseUpdate, reply: Reply) -> list[Output]:
    marks = [update.message_id or "", *(key for one in update.contents for key in one.additional_properties)]
    is_draft = any(mark.startswith(_DRAFT) for mark in marks)
    return [Commentary(one) if is_draft and isinstance(one, str) else one for one in reply.take(update)]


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
                    case Commentary():
                        contents = [Content.from_text(output.text, additional_properties={_DRAFT: True})]
                    case Citation():
                        contents = [Content.from_text("", annotations=[_annotation(output)])]
                    case Reasoning():
                        contents = [Content.from_text_reasoning(text=output.text)]
                    case MessageBreak():
                        number += 1
                    case _:
                        self._bypassing.append(output)
                message_id = f"{_DRAFT if isinstance(output, Commentary) else ''}{number}"
                update = AgentResponseUpdate(role="assistant", contents=contents, message_id=message_id)
                if streaming:
                    yield WorkflowEvent("output", data=update)
                elif contents:
                    whole.append(update)
        if whole:
            yield WorkflowEvent("output", data=AgentResponse.from_updates(whole))


def _annotation(source: Citation) -> Any:
    span = {"type": "text_span", "start_index": source.start, "end_index": source.end}
    return {"type": "citation", "url": source.url, "title": source.title, "annotated_regions": [span]}


def _relay_for(workflow: Workflow) -> Callable[..., Any] | None:
    relay = _relay.get(None)
    return relay.events if relay and relay.registered is workflow else None


private.redirect_workflow_agents(_relay_for)
