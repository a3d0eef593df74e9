"""Follows the agents inside a workflow, whose events cover only what it outputs."""

from contextvars import ContextVar
from functools import wraps
from typing import Any

from agent_framework import (
    AgentSession,
    ChatContext,
    Content,
    ContextProvider,
    FunctionInvocationContext,
    RawAgent,
    SessionContext,
)

from agenthost import Incomplete, ToolCall, Usage
from agenthost.adapters.agent_framework import actions, citations, history
from agenthost.adapters.agent_framework.executor_outputs import LastWords
from agenthost.adapters.agent_framework.inner_options import InnerOptions
from agenthost.adapters.agent_framework.replies import CUT_SHORT, TOOL_FAILED, token_counts, tool_call
from agenthost.adapters.agent_framework.results import CallNext
from agenthost.adapters.agent_framework.runs import WorkflowRun

_NOT_RUN = "This call has no result."
# The author's agents are shared by all turns, and find the running one here.
_running: ContextVar[tuple[WorkflowRun, InnerOptions]] = ContextVar("agenthost_workflow_run")


def attach_to(agent: RawAgent[Any]) -> None:
    if _OBSERVER not in agent.context_providers:
        agent.context_providers.append(_OBSERVER)


def follow(run: WorkflowRun, options: InnerOptions) -> None:
    """For the rest of the running turn."""
    _running.set((run, options))


class _Observer(ContextProvider):
    async def before_run(
        self, *, agent: Any, session: AgentSession, context: SessionContext, **_: Any
    ) -> None:
        if running := _running.get(None):
            run, options = running
            context.extend_middleware(self.source_id, _pair_calls)
            await options.steering_for(agent, session).before_run(context=context)
            if run.turn.approvals:
                context.extend_middleware(self.source_id, _report_approved_call)

    async def after_run(self, *, context: SessionContext, **_: Any) -> None:
        if (running := _running.get(None)) and context.response:
            run = running[0]
            for call in await actions.record_hosted(run.turn, context.response):
                await run.report(call)
            await run.report(Usage(**token_counts(context.response.usage_details)))
            # The answer is built on what the request's own limit has cut off.
            if context.response.finish_reason == "length" and "max_output_tokens" in run.turn.options:
                await run.report(Incomplete())
            if context.response.messages and (text := context.response.messages[-1].text):
                ending = CUT_SHORT.get(context.response.finish_reason or "")
                await run.report(LastWords(text, citations.of_last_message(context.response), ending))


async def _pair_calls(context: ChatContext, call_next: CallNext) -> None:
    """After an approval, the framework hands the next agent a result without its call. Services refuse it."""
    contents = list(history.contents_of(context.messages))
    called = {content.call_id for content in contents if content.type == "function_call"}
    strays = any(one.type == "function_result" and one.call_id not in called for one in contents)
    is_stored = context.session and context.session.service_session_id
    if ((unanswered := history.open_calls(context.messages)) or strays) and not is_stored:
        spare = [Content.from_function_result(call.call_id or "", result=_NOT_RUN) for call in unanswered]
        context.messages = history.tidied(context.messages, spare)
    await call_next()


async def _report_approved_call(context: FunctionInvocationContext, call_next: CallNext) -> None:
    run, response = _running.get()[0], context.metadata.get("approval_response")
    decision = next((one for one in run.turn.approvals if response and one.ref == response.id), None)
    if decision is None:
        await call_next()
        return
    call = (decision.name, decision.arguments)
    try:
        await call_next()
    except Exception:
        await run.report(ToolCall(*call, error=TOOL_FAILED, approval_id=decision.id, record=False))
        raise
    result = Content.from_function_result("", result=context.result)
    await run.report(tool_call(*call, result, approval_id=decision.id, record=False))


def _attach_to_new_agents(kind: Any) -> None:
    """An executor may build an agent as it runs, which the request binds like any other."""
    init = kind.__init__

    @wraps(init)
    def attaching(agent: RawAgent[Any], *arguments: Any, **keywords: Any) -> None:
        init(agent, *arguments, **keywords)
        if _running.get(None):
            attach_to(agent)

    kind.__init__ = attaching


_OBSERVER = _Observer("agenthost")
_attach_to_new_agents(RawAgent)
