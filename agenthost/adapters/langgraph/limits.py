"""Holds a graph to the request's `tool_choice` and `max_tool_calls`."""

from collections.abc import Callable, Collection
from copy import copy
from typing import Any

from langchain_core.messages import AIMessage, ToolMessage

from agenthost import Turn
from agenthost.adapters import ToolLimits, client_functions, tool_choice

MOST_REFUSALS = 5


class Limits:
    """A refused call is taken out of the model's reply, so that no node can run it or ask for approval."""

    def __init__(self, turn: Turn, own_tools: set[str], fail: Callable[[str, str], Any]) -> None:
        self._limits, self._own_tools, self._fail = ToolLimits(turn), own_tools, fail
        self.restricts = self._limits.restricts
        self.field = "max_tool_calls" if "max_tool_calls" in turn.options else "tool_choice"
        self._functions = {one["name"] for one in client_functions(turn) if tool_choice(turn)[0] != "none"}
        # The ids of the calls that have been counted or approved.
        self.admitted: set[str | None] = set()
        self.refusal_texts: set[str] = set()
        self._refusals = 0

    def allows(self, name: str) -> bool:
        return self._is_clients(name) or copy(self._limits).refusal(name) is None

    def refusals(self, reply: AIMessage, exempt: Collection[str]) -> list[ToolMessage]:
        calls = (call for call in reply.tool_calls if call["name"] not in exempt)
        return [found for call in calls if (found := self._refusal(call["name"], call["id"]))]

    def before_tool(self, name: str, call_id: str) -> ToolMessage | None:
        """For a call from before a pause, or one that no LangChain model made."""
        if refusal := self._refusal(name, call_id):
            self.count_refusal()
        return refusal

    def count_refusal(self) -> None:
        self._refusals += 1
        if self._refusals > MOST_REFUSALS:
            self._fail(self.field, "does not allow the tools that the model keeps calling")

    def _refusal(self, name: str, call_id: str | None) -> ToolMessage | None:
        if call_id in self.admitted:
            return None
        if not self._is_clients(name) and (text := self._limits.refusal(name)):
            self.refusal_texts.add(text)
            return ToolMessage(text, tool_call_id=call_id, name=name, status="error")
        self.admitted.add(call_id)
        return None

    def _is_clients(self, name: str) -> bool:
        return name in self._functions and name not in self._own_tools


def without_calls(reply: AIMessage, ids: Collection[str]) -> AIMessage:
    """Providers keep a second copy of each call in the content, which they would send again."""

    def stays(block: Any) -> bool:
        return not isinstance(block, dict) or block.get("call_id", block.get("id")) not in ids

    return reply.model_copy(
        update={
            "tool_calls": list(filter(stays, reply.tool_calls)),
            "content": reply.content if isinstance(reply.content, str) else [*filter(stays, reply.content)],
            "additional_kwargs": {k: v for k, v in reply.additional_kwargs.items() if k != "tool_calls"},
        }
    )
