"""A batch of tool calls that stopped an agent, because some of them need the user or the client."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, Self

from agent_framework import EXCLUDED_KEY, AgentSession, Content, Message

from agenthost import Decision, Turn
from agenthost.adapters import denial
from agenthost.adapters.agent_framework import history, private
from agenthost.adapters.agent_framework.messages import result_of
from agenthost.adapters.agent_framework.sessions import APPROVAL_STATE

# Version 1.0.0 stored only a batch's held calls and reasoning, and set this key of `turn.state`.
_OLD_CODEC, _OLD_KEY = "agent-framework.batch/1", "agent_framework.batch/1"


@dataclass
class Batch:
    """What a turn settles, and what it leaves open."""

    # The paused run, from the user's message to the calls.
    messages: list[Message] = field(default_factory=list)
    # Calls that need no approval, which the framework holds back until their batch is settled.
    held: list[Content] = field(default_factory=list)
    # For each call that went to the client, the id under which the client knows it.
    client_ids: dict[str, str] = field(default_factory=dict)
    # Otherwise its denials and outcomes are among the converted items.
    is_stored: bool = False

    @classmethod
    def from_json(cls, paused: dict[str, Any]) -> Self:
        held = [Content.from_dict(call) for call in paused["held"]]
        return cls(history.load(paused["messages"]), held, paused["client_ids"], is_stored=True)

    def to_json(self, messages: list[dict[str, Any]]) -> dict[str, Any]:
        return {
            "messages": messages,
            "held": [one.to_dict() for one in self.held],
            "client_ids": self.client_ids,
        }

    @classmethod
    async def from_items(cls, turn: Turn, new: list[Message]) -> Self:
        """For a turn without a stored run. The batch is empty unless version 1.0.0 left it open."""
        parts = {}
        if turn.state.pop(_OLD_KEY, False) and not any(item["type"] == "message" for item in turn.input):
            parts = json.loads(await turn.checkpoints.latest_bytes(_OLD_CODEC) or b"{}")
        held, reasoning = (
            [Content.from_dict(one) for one in parts.get(key, ())] for key in ("held", "reasoning")
        )
        refs = [*(decision.ref for decision in turn.approvals if decision.approved), *turn.waiting]
        calls = [*(_call_in(Content.from_dict(ref)) for ref in refs), *held]
        if refs or held:
            return cls([Message("assistant", [*reasoning, *filter(history.is_local_call, calls)])], held)
        if new and new[0].role == "assistant":
            new[0].contents[:0] = reasoning
        return cls()

    def settle(self, turn: Turn, session: AgentSession) -> list[Message]:
        """The input that has the framework run what is approved, and that answers the other calls."""
        requests, answers = [], dict(self._client_results(turn))
        for outcome in turn.outcomes if self.is_stored else ():
            asked = _call_in(Content.from_dict(outcome.ref))
            call_id = asked.call_id or ""
            self._include(Content.from_function_call(call_id, outcome.name, arguments=asked.arguments))
            answers[call_id] = result_of(call_id, outcome.output)
        for decision in (one for one in turn.approvals if one.approved or self.is_stored):
            request = _recorded_request(decision)
            call = _call_in(request)
            self._include(request if call.hosted else call)
            # The framework's own denial has no room for a reason, and goes on to the model at once.
            if decision.approved or call.hosted or not (decision.reason or turn.waiting):
                requests.append(request)
                answers[call.call_id] = request.to_function_approval_response(decision.approved)
            else:
                text = denial(decision.reason) if decision.reason else private.REJECTED
                answers[call.call_id] = result_of(call.call_id or "", text)
        # After an outcome, the held calls may have run with it.
        for call in () if turn.waiting or turn.outcomes else self.held:
            self._include(call)
            requests.append(Content.from_function_approval_request(call.id or "", call))
            answers[call.call_id] = requests[-1].to_function_approval_response(True)
        if requests:
            # The framework runs an approved call only if the session says that it asked.
            state = session.state.setdefault(APPROVAL_STATE, {})
            state["pending_approval_requests"] = [request.to_dict() for request in requests]
        return self._as_input(turn, answers)

    def _as_input(self, turn: Turn, answers: dict[str | None, Content]) -> list[Message]:
        calls = history.open_calls(self.messages)
        order = {call.call_id: index for index, call in enumerate(calls)}
        contents = [answers[key] for key in sorted(answers, key=lambda key: order.get(key, len(order)))]
        # What was posted during the pause may not come between a call and its result.
        cut = len(self.messages)
        while calls and not any(one is calls[-1] for one in self.messages[cut - 1].contents):
            cut -= 1
        # Compaction takes an open call for a finished one, and its result would then stand alone.
        for message in takewhile(_leads_to_a_result, reversed(self.messages[:cut])) if calls else ():
            message.additional_properties.pop(EXCLUDED_KEY, None)
        cut += len(list(takewhile(lambda one: one.role == "tool", self.messages[cut:])))
        self.messages, posted = self.messages[:cut], self.messages[cut:]
        if not turn.waiting:
            self.messages = history.without(self.messages, (c for c in calls if c.call_id not in answers))
        role = "tool" if any(content.type == "function_result" for content in contents) else "user"
        return [Message(role, contents), *posted] if contents else posted

    def _include(self, call: Content) -> None:
        """A history provider need not have stored it, and a model service's request is never kept."""
        if not any(one.call_id == call.call_id for one in history.open_calls(self.messages)):
            self.messages.append(Message("assistant", [call]))

    def _client_results(self, turn: Turn) -> Iterator[tuple[str | None, Content]]:
        for call_id, client_id in list(self.client_ids.items()):
            items = (item for item in reversed(turn.history + turn.input) if item.get("call_id") == client_id)
            if (newest := next(items, None)) and newest["type"] == "function_call_output":
                del self.client_ids[call_id]
                yield call_id, result_of(call_id, newest["output"])


def held_calls(session: AgentSession) -> list[Content]:
    held = []
    for state in _states(session):
        groups = state.get("already_approved_approval_request_groups", [])
        held += [request["function_call"] for group in groups for request in group["approval_requests"]]
        held += state.get("pending_mixed_pause_batch", {}).get("deferred_function_calls", [])
        # Those that a rule of the approval middleware has allowed.
        held += [
            one["function_call"] for one in state.get("collected_approval_responses", []) if one["approved"]
        ]
    return [Content.from_dict(call) for call in held]


def queued_requests(session: AgentSession) -> list[Content]:
    """The approval middleware would ask for these later, and keep each approval unused until the last."""
    queues = (state.get("queued_approval_requests", []) for state in _states(session))
    return [Content.from_dict(request) for queue in queues for request in queue]


def _states(session: AgentSession) -> list[dict[str, Any]]:
    return [state for state in session.state.values() if isinstance(state, dict)]


def _leads_to_a_result(message: Message) -> bool:
    return any(content.type in ("function_call", "text_reasoning") for content in message.contents)


def _call_in(request: Content) -> Content:
    assert request.function_call is not None
    return request.function_call


def _recorded_request(decision: Decision) -> Content:
    """The framework's request, with the arguments that the user was shown."""
    call = decision.ref["function_call"] | {"arguments": json.dumps(decision.arguments)}
    return Content.from_dict(decision.ref | {"function_call": call})
