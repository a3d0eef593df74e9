"""What `agenthost.run` and `agenthost.testing` return."""

import json
from dataclasses import dataclass, field
from typing import Any, Protocol

from agenthost.agents.outputs import File
from agenthost.protocol.items import Item, text_of


class Sender(Protocol):
    """The end user whose turn it was."""

    def send(self, input: str | list[Item], *, agent: str, **request: Any) -> "Reply": ...

    def retrieve(self, response_id: str) -> "Reply": ...


@dataclass(frozen=True)
class Reply:
    """A turn's response. Each method continues from it, so calling two of them makes branches."""

    user: Sender = field(repr=False)
    response: dict[str, Any]
    # The agent's traceback, if this call ran it and it raised.
    exception: str = ""
    # The files that the response cites, less any that have been deleted.
    files: list[File] = field(default_factory=list)

    @property
    def id(self) -> str:
        return str(self.response["id"])

    @property
    def status(self) -> str:
        return str(self.response["status"])

    @property
    def text(self) -> str:
        return "".join(text_of(item) for item in self.items("message") if item.get("phase") != "commentary")

    @property
    def approvals(self) -> list[Item]:
        return self.items("mcp_approval_request")

    @property
    def function_calls(self) -> list[Item]:
        """Calls for the client to run, and a workflow's questions."""
        return self.items("function_call")

    def items(self, kind: str) -> list[Item]:
        return [item for item in self.response["output"] if item["type"] == kind]

    def refreshed(self) -> "Reply":
        """The same turn as it is stored now, for one that runs in the background."""
        return self.user.retrieve(self.id)

    def send(self, input: str | list[Item], **request: Any) -> "Reply":
        conversation = self.response.get("conversation")
        place = {"conversation": conversation} if conversation else {"previous_response_id": self.id}
        return self.user.send(input, agent=self.response["model"], **place, **request)

    def approve(self, **request: Any) -> "Reply":
        """Approve everything that this turn asked for."""
        return self.send(self._decisions(approve=True), **request)

    def deny(self, reason: str | None = None, **request: Any) -> "Reply":
        return self.send(self._decisions(approve=False, reason=reason), **request)

    def answer(self, *outputs: Any, **request: Any) -> "Reply":
        """Give one output for each function call or question. Anything but a str is sent as JSON."""
        texts = [output if isinstance(output, str) else json.dumps(output) for output in outputs]
        pairs = zip(self.function_calls, texts, strict=True)
        items = [
            {"type": "function_call_output", "call_id": call["call_id"], "output": text}
            for call, text in pairs
        ]
        return self.send(items, **request)

    def _decisions(self, **decision: Any) -> list[Item]:
        if not self.approvals:
            raise AssertionError(f"This turn asked for no approval. It said: {self.text!r}")
        kind = "mcp_approval_response"
        return [{"type": kind, "approval_request_id": asked["id"], **decision} for asked in self.approvals]
