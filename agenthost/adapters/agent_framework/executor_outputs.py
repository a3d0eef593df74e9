"""What a workflow's executors yield, as the host's outputs."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from agent_framework import (
    AgentExecutorResponse,
    AgentResponse,
    AgentResponseUpdate,
    Content,
    Message,
    WorkflowEvent,
)

from agenthost import Incomplete, MessageBreak, Output, Reasoning, ToolCall, Usage
from agenthost.adapters.agent_framework.replies import Reply
from agenthost.adapters.agent_framework.requests import as_json


class ExecutorOutputs:
    """Executors may run side by side. One streams, and the others are held until it has finished."""

    def __init__(self) -> None:
        self._replies: defaultdict[str | None, Reply] = defaultdict(Reply)
        # In the order in which they began. Nothing is held for the first.
        self._held: dict[str | None, list[Output]] = {}

    def take(self, event: WorkflowEvent[Any]) -> list[Output]:
        executor_id = event.executor_id
        if event.type == "data" and isinstance(event.data, Usage | ToolCall):
            return [event.data]
        if event.type in ("output", "intermediate"):
            self._held.setdefault(executor_id, []).extend(self._outputs_of(executor_id, event.data))
        elif event.type == "executor_completed" and executor_id in self._held:
            self._replies.pop(executor_id, None)
            self._held[executor_id].append(_FINISHED)
        return list(self._release())

    def _release(self) -> Iterator[Output]:
        for executor_id, outputs in list(self._held.items()):
            yield from outputs
            if not outputs or outputs[-1] is not _FINISHED:
                outputs.clear()
                return
            del self._held[executor_id]

    def _outputs_of(self, executor_id: str | None, data: Any) -> list[Output]:
        if isinstance(data, AgentResponseUpdate):
            # An inner agent's tool calls are not shown, and its usage is reported separately.
            shown = str | Reasoning | MessageBreak | Incomplete
            return [output for output in self._replies[executor_id].take(data) if isinstance(output, shown)]
        return [output for text in _texts(data) if text for output in (text, MessageBreak())]


_FINISHED = MessageBreak()


def _texts(data: Any) -> list[str | None]:
    match data:
        case str():
            return [data]
        case Content(type="text"):
            return [data.text]
        case Message():
            return [data.text] if data.role == "assistant" else []
        case AgentExecutorResponse():
            return _texts(data.agent_response)
        case AgentResponse():
            return [text for message in data.messages for text in _texts(message)]
        case [Message(), *_]:
            # A whole conversation, of which the user has seen all up to their own last message.
            asked = max((index for index, message in enumerate(data) if message.role == "user"), default=0)
            return [text for message in data[asked:] for text in _texts(message)]
    return [json.dumps(as_json(data), ensure_ascii=False)]
