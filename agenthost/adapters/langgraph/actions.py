"""What the action record is told of a graph's tools."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool
from langgraph.errors import GraphInterrupt, ParentCommand

from agenthost import Action, ToolCall, Turn
from agenthost.adapters.langgraph import private
from agenthost.adapters.langgraph.steering import Steering

# What a ToolNode answers when the model has made a name up.
_NO_SUCH_TOOL = "is not a valid tool"
_running: ContextVar[Action | None] = ContextVar("agenthost_running_action", default=None)


def action_for(turn: Turn, tool: BaseTool, given: Any) -> Action:
    # `langchain.mcp` puts a tool's annotations in the first place, and langchain-mcp-adapters in the second.
    hints: Any = tool.metadata or {}
    if isinstance(mcp := hints.get("mcp"), dict):
        hints = mcp.get("tool", {}).get("annotations", {})
    marks = ("read_only_hint", "idempotent_hint", "readOnlyHint", "idempotentHint")
    repeatable = any(hints.get(mark) is True for mark in marks)
    arguments = given if isinstance(given, dict) else None
    if tool.name in turn.reviewed:
        injected = private.injected_keys(tool)
        named = given if isinstance(given, dict) else {next(iter(tool.args), "input"): given}
        arguments = {key: value for key, value in named.items() if key not in injected}
    return turn.action(tool.name, arguments, repeatable=repeatable, other_names=other_names(tool))


def other_names(tool: BaseTool) -> list[str]:
    functions = (getattr(tool, kind, None) for kind in ("func", "coroutine"))
    return [getattr(function, "__name__", tool.name) for function in functions]


@contextmanager
def reading_signals(action: Action) -> Iterator[None]:
    """LangGraph steers a run with exceptions, which are no failures."""
    token = _running.set(action)
    try:
        yield
    except GraphInterrupt:
        action.withdraw()  # The tool starts over once the user has answered.
        raise
    except ParentCommand:
        action.complete()
        raise
    finally:
        _running.reset(token)


def note_handled(error: Exception) -> None:
    """A tool with `handle_tool_error` or `handle_validation_error` returns a text in its error's place."""
    if action := _running.get():
        action.fail(error)


def noted(action: Action, result: Any) -> Any:
    if isinstance(result, ToolMessage) and result.status == "error":
        action.fail(str(result.text))
    return result


def as_reported(call: ToolCall, steering: Steering) -> ToolCall:
    """A ToolNode's tools have announced themselves if they ran. A node's own work has only this report."""
    error = call.error or ""
    is_known = call.name in steering.unrecorded or error in steering.limits.refusal_texts
    return replace(call, record=False) if is_known or _NO_SUCH_TOOL in error else call
