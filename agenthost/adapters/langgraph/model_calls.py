"""Records each model call as a step, whichever node, subgraph or tool makes it."""

from typing import Any
from uuid import UUID

from langchain_core.messages import BaseMessage

from agenthost import ModelCall, Turn, Usage
from agenthost.adapters import instructions_of


class ModelCalls:
    """The graph's Watcher calls this. A second handler would cost each token a call."""

    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._open: dict[UUID, ModelCall] = {}

    def begin(self, serialized: Any, messages: list[BaseMessage], *, run_id: UUID, **about: Any) -> None:
        if self._turn.keeps_steps:
            settings = about.get("invocation_params") or {}
            model = (about.get("metadata") or {}).get("ls_model_name") or (serialized or {}).get("name") or ""
            said = [
                one.content for one in messages if getattr(one, "role", one.type) in ("system", "developer")
            ]
            instructions = instructions_of(settings.get("instructions"), settings.get("system"), *said)
            self._open[run_id] = self._turn.model_call(str(model), instructions=instructions)

    def end(self, run_id: UUID, message: object, usage: Usage | None) -> None:
        if call := self._open.pop(run_id, None):
            call.end(usage, model=getattr(message, "response_metadata", {}).get("model_name"))

    def fail(self, run_id: UUID, error: BaseException) -> None:
        if call := self._open.pop(run_id, None):
            call.end(error=error)
