"""A batch of tool calls that stopped an agent, because some of them need the user or the client."""

import json
from dataclasses import dataclass, field
from typing import Any, Self

from agent_framework import AgentResponse, AgentSession, Content, Message

from agenthost import Decision, Turn
from agenthost.adapters.agent_framework.sessions import APPROVAL_STATE

CODEC = "agent-framework.batch/1"
# In `turn.state` while the latest checkpoint is a batch that is still open.
_OPEN = "agent_framework.batch/1"


@dataclass
class Batch:
    """What the host's items do not say about the batch."""

    # Calls that need no approval, which the framework holds back until their batch is settled.
    held: list[Content] = field(default_factory=list)
    # Some models continue a tool call only when given back the signed reasoning that led to it.
    reasoning: list[Content] = field(default_factory=list)

    @classmethod
    def left_by(cls, response: AgentResponse[Any], session: AgentSession) -> Self:
        state = session.state.get(APPROVAL_STATE, {})
        groups = state.get("already_approved_approval_request_groups", [])
        held = [request["function_call"] for group in groups for request in group["approval_requests"]]
        held += state.get("pending_mixed_pause_batch", {}).get("deferred_function_calls", [])
        reasoning: list[Content] = []
        for content in (content for message in response.messages for content in message.contents):
            if content.type == "function_result":
                reasoning.clear()
            elif content.type == "text_reasoning" and content.protected_data:
                reasoning.append(content)
        return cls([Content.from_dict(call) for call in held], reasoning)

    async def save(self, turn: Turn) -> None:
        parts = {name: [content.to_dict() for content in contents] for name, contents in vars(self).items()}
        await turn.checkpoints.save_bytes(CODEC, json.dumps(parts).encode(), label="paused tool calls")
        turn.state[_OPEN] = True

    @classmethod
    async def reopen(cls, turn: Turn) -> Self:
        """The batch that this turn settles. It is empty if the conversation has moved on instead."""
        if turn.waiting or not turn.state.pop(_OPEN, False) or turn.outcomes or turn.resumed:
            return cls()
        if any(item["type"] == "message" for item in turn.input):
            return cls()
        parts = json.loads(await turn.checkpoints.latest_bytes(CODEC) or b"{}")
        return cls(**{name: [Content.from_dict(one) for one in stored] for name, stored in parts.items()})


def recorded_request(decision: Decision) -> Content:
    """The framework's request, with the arguments that the user was shown."""
    call = decision.ref["function_call"] | {"arguments": json.dumps(decision.arguments)}
    return Content.from_dict(decision.ref | {"function_call": call})


def release(
    requests: list[Content], batch: Batch, session: AgentSession, history: list[Message], new: list[Message]
) -> None:
    """Put the approved and the held calls between `history` and `new`, for the framework to run."""
    held = [Content.from_function_approval_request(call.id or "", call) for call in batch.held]
    if requests := requests + held:
        # The framework runs an approved call only if the session says that it asked.
        state = session.state.setdefault(APPROVAL_STATE, {})
        state["pending_approval_requests"] = [request.to_dict() for request in requests]
        calls = [_as_asked(request) for request in requests]
        history.append(Message("assistant", [*batch.reasoning, *calls]))
        new.insert(0, Message("user", [request.to_function_approval_response(True) for request in requests]))
    elif new and new[0].role == "assistant":
        new[0].contents[:0] = batch.reasoning


def _as_asked(request: Content) -> Content:
    """A tool that the model service runs is asked for by the request, and a local one by its call."""
    call = request.function_call
    return request if call is None or call.hosted else call
