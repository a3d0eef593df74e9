"""Holds a chat agent to the request, from inside its loop of model calls and tool calls."""

from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from agent_framework import (
    ChatContext,
    ChatResponse,
    Content,
    ContextProvider,
    FunctionInvocationContext,
    FunctionTool,
    Message,
    RawAgent,
    SessionContext,
)

from agenthost import Output, ToolCall, Turn
from agenthost.adapters import CONSTRAINTS, ToolLimits, Unsupported, tool_choice
from agenthost.adapters.agent_framework import history, messages, options
from agenthost.adapters.agent_framework.results import CallNext, as_stream

_SOURCE = "agenthost_request"
# After so many replies with a refused call, the model is told to call no tool, and then is not asked again.
_WARN_AFTER, _STOP_AFTER = 2, 4
_GAVE_UP = "No answer was given, since the model kept calling tools that this request does not allow."

# A wrapper's agents are shared by all turns, and find the running one here.
_current: ContextVar["Steering | None"] = ContextVar("agenthost_steering", default=None)


class Steering(ContextProvider):
    """One turn's. With `supplies`, it gives the agent those of `requested` that a wrapper has kept back."""

    def __init__(self, turn: Turn, requested: dict[str, Any], *, supplies: bool) -> None:
        super().__init__(_SOURCE)
        self._turn, self._requested, self._supplies = turn, requested, supplies
        self.limits, self._attachments = ToolLimits(turn), messages.attachments_in(turn)
        # A call is counted once, though several places ask about it.
        self.refusals: dict[str | None, str | None] = {}
        for decision in turn.approvals:
            # A denial may be of a call that an earlier version made, which was another kind of agent.
            if isinstance(decision.ref, dict) and (call := decision.ref.get("function_call")):
                self.refusals[call.get("id") or call.get("call_id")] = None
        self._refused_replies, self._resumes = 0, False
        self._supplied: dict[str, Any] = {}
        self._unapplied: set[str] | None = None

    def reach_wrapped_agents(self) -> None:
        _current.set(self)

    def refusal(self, call: Content) -> str | None:
        return self.refusal_of(call.id or call.call_id, call.name or "")

    def refusal_of(self, key: str | None, name: str) -> str | None:
        if key not in self.refusals:
            self.refusals[key] = self.limits.refusal(name)
        return self.refusals[key]

    def marked(self, output: Output) -> Output:
        """The client sees a refused call as one that failed."""
        if isinstance(output, ToolCall) and output.output and output.output in self.refusals.values():
            return replace(output, output=None, error=output.output)
        return output

    def finish(self) -> None:
        if fields := options.fields_of(self._unapplied or ()) & CONSTRAINTS - {"max_tool_calls"}:
            raise Unsupported(min(fields), "was not passed on to any of this agent's models")

    async def before_run(self, *, context: SessionContext, **_: Any) -> None:
        missing = {key: value for key, value in self._requested.items() if key not in context.options}
        if self._supplies:
            if instructions := missing.pop("instructions", None):
                context.extend_instructions(_SOURCE, instructions)
            self._supplied = missing
        else:
            self._unapplied = missing.keys() & (missing if self._unapplied is None else self._unapplied)
        self._resumes = any(map(_is_an_answer, history.contents_of(context.input_messages)))
        if self._supplied or self._attachments or self._resumes or self.limits.restricts:
            context.extend_middleware(_SOURCE, self._around_the_model)
        if self.limits.restricts:
            context.extend_middleware(_SOURCE, self._around_a_tool)

    async def _around_the_model(self, context: ChatContext, call_next: CallNext) -> None:
        self._check_attachments(context)
        if self._refused_replies >= _STOP_AFTER:
            gave_up = ChatResponse(messages=Message("assistant", [_GAVE_UP]))
            context.result = as_stream(gave_up) if context.stream else gave_up
            return
        if self._resumes:
            context.messages = history.results_after_calls(context.messages)
        # The loop reads the same list when it runs the calls, so only a copy is narrowed.
        tools = (context.options or {}).get("tools") or []
        context.options = {**(context.options or {}), **self._supplied, **self._narrowed(tools)}
        if tool_choice(self._turn)[0] == "required":  # It holds for one reply, or the run would never end.
            self._supplied.pop("tool_choice", None)
        await call_next()
        if isinstance(context.result, ChatResponse):
            self.review(context.result, tools)
        else:
            context.stream_result_hooks.append(lambda response: self.review(response, tools))

    def _check_attachments(self, context: ChatContext) -> None:
        """Only now, since the agent's own middleware may have turned a file into text."""
        given = {(one.uri, one.file_id): one for one in self._attachments}
        answered = {item.get("call_id") for item in self._turn.input}
        for content in history.contents_of(context.messages) if given else ():
            if content.type == "function_result" and content.call_id not in answered:
                continue  # The agent's own tool may return the very file that the user sent.
            for one in content.items or [content]:
                in_result = one is not content
                if (one.uri, one.file_id) in given and not messages.is_sent(
                    type(context.client), one, in_result=in_result
                ):
                    messages.refuse(one)

    def _narrowed(self, tools: list[Any]) -> dict[str, Any]:
        choice = self._turn.options.get("tool_choice")
        if choice == "none" or self._refused_replies >= _WARN_AFTER:
            return {"tool_choice": "none"}
        if not isinstance(choice, dict) or choice["type"] != "allowed_tools":
            return {}
        # Most clients ignore this choice, and their service would run tools of its own.
        names = {tool["name"] for tool in choice["tools"]}
        return {"tools": [tool for tool in tools if isinstance(tool, FunctionTool) and tool.name in names]}

    def review(self, response: ChatResponse[Any], tools: list[Any]) -> None:
        """The framework asks for approval before any middleware sees a call, so the tool is replaced."""
        calls = filter(history.is_local_call, history.contents_of(response.messages))
        own = {
            tool.name: i
            for i, tool in enumerate(tools)
            if isinstance(tool, FunctionTool) and not tool.declaration_only
        }
        refusals = [(call.name or "", self.refusal(call)) for call in calls if call.name in own]
        allowed = {name for name, refusal in refusals if refusal is None}
        for name, refusal in refusals:
            if refusal and name not in allowed and tools[own[name]].approval_mode == "always_require":
                tools[own[name]] = _refusing(tools[own[name]], refusal)
        self._refused_replies += any(refusal for _, refusal in refusals)

    async def _around_a_tool(self, context: FunctionInvocationContext, call_next: CallNext) -> None:
        key = context.metadata.get("function_call_occurrence_id") or context.metadata["call_id"]
        if refusal := self.refusal_of(key, context.function.name):
            context.result = refusal
            return
        # Each call has a task of its own. An agent that serves as this tool is not held to the request.
        _current.set(None)
        await call_next()


def _is_an_answer(content: Content) -> bool:
    return content.type in ("function_result", "function_approval_response")


def _refusing(tool: FunctionTool, refusal: str) -> FunctionTool:
    async def refuse(**_: Any) -> str:
        return refusal

    return FunctionTool(
        name=tool.name, description=tool.description, input_model=tool.parameters(), func=refuse
    )


class _Relay(ContextProvider):
    async def before_run(self, **keywords: Any) -> None:
        if steering := _current.get():
            await steering.before_run(**keywords)


_RELAY = _Relay(_SOURCE)


def attach_to(agents: Iterable[RawAgent[Any]]) -> None:
    """Reach the agents behind a wrapper, which need not pass middleware on."""
    for agent in agents:
        if _RELAY not in agent.context_providers:
            agent.context_providers.append(_RELAY)
