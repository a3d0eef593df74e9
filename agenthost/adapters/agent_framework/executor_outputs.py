"""What a workflow's executors yield, as the host's outputs."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from agent_framework import (
    AgentExecutorResponse,
    AgentResponse,
    AgentResponseUpdate,
    Content,
    Message,
    WorkflowEvent,
)

from agenthost import Citation, Commentary, File, Incomplete, MessageBreak, Output, Reasoning, ToolCall, Usage
from agenthost.adapters import reply_of
from agenthost.adapters.agent_framework.replies import Reply
from agenthost.adapters.agent_framework.requests import as_json


@dataclass(frozen=True)
class LastWords:
    """An inner agent's last message, with what is lost when another executor passes that on."""

    text: str
    citations: list[Citation]
    ending: Incomplete | None


class ExecutorOutputs:
    """Executors may run side by side. One streams, and the others are held until it has finished."""

    def __init__(self) -> None:
        self._replies: defaultdict[tuple[str | None, str], Reply] = defaultdict(Reply)
        # In the order in which they began. Nothing is held for the first.
        self._held: dict[str | None, list[Output]] = {}
        self._last_words: dict[str, LastWords] = {}

    def take(self, event: WorkflowEvent[Any]) -> list[Output]:
        executor_id = event.executor_id
        if event.type == "data" and isinstance(event.data, Usage | ToolCall | Incomplete):
            return [event.data]
        if isinstance(event.data, LastWords):
            self._last_words[event.data.text] = event.data
        elif event.type in _SHOWN:
            self._held.setdefault(executor_id, []).extend(self._outputs_of(event))
        elif event.type == "executor_completed" and executor_id in self._held:
            for kind in _SHOWN:
                self._replies.pop((executor_id, kind), None)
            self._held[executor_id].append(_FINISHED)
        return list(self._release())

    def _release(self) -> Iterator[Output]:
        for executor_id, outputs in list(self._held.items()):
            yield from outputs
            if not outputs or outputs[-1] is not _FINISHED:
                outputs.clear()
                return
            del self._held[executor_id]

    def _outputs_of(self, event: WorkflowEvent[Any]) -> list[Output]:
        outputs: list[Output] = []
        if isinstance(event.data, AgentResponseUpdate):
            key = (event.executor_id, event.type)
            # An orchestrator sends a finished answer as one update of its own making.
            is_whole = key not in self._replies and event.data.raw_representation is None
            outputs += self._replies[key].take(event.data)
            outputs += list(self._lost_from(event.data.text, outputs)) if is_whole else ()
        else:
            for update in _updates(event.data):
                if isinstance(update, File):
                    outputs.append(update)
                    continue
                said = Reply().take(update)
                outputs += [*said, *self._lost_from(update.text, said), MessageBreak()]
        # An inner agent's tool calls are not shown, and its usage is reported separately.
        shown: list[Output] = [
            replace(one, record=False) if isinstance(one, ToolCall) else one
            for one in outputs
            if isinstance(one, _SHOWN[event.type])
            or (isinstance(one, ToolCall) and one.name == _HOSTED_FILE and one.attachments)
        ]
        if event.type == "output":
            return shown
        return [Commentary(output) if isinstance(output, str) else output for output in shown]

    def _lost_from(self, text: str, said: list[Output]) -> Iterator[Output]:
        if text in self._last_words and not any(isinstance(one, Citation) for one in said):
            yield from self._last_words[text].citations
        yield from (one.ending for one in self._last_words.values() if one.ending and one.text in text)


_FINISHED = MessageBreak()
_SAID = ("text", "text_reasoning", "data", "uri", "hosted_file", "image_generation_tool_result")
# The call as which `Reply` reports a file that is at the model service.
_HOSTED_FILE = "attachment"
_OF_A_MESSAGE = (str, Reasoning, Citation, File, MessageBreak)
_SHOWN = {"output": (*_OF_A_MESSAGE, Incomplete), "intermediate": _OF_A_MESSAGE}


def _updates(data: Any) -> list[AgentResponseUpdate | File]:
    """One for each message or file of a value that was yielded whole."""
    match data:
        case str():
            return _updates(Content.from_text(data))
        case File():
            return [data]
        case Content() if data.type in _SAID:
            return [AgentResponseUpdate(contents=[data])]
        case [Content(), *_] if all(isinstance(one, Content) and one.type in _SAID for one in data):
            return [AgentResponseUpdate(contents=list(data))]
        case Message(role="assistant"):
            return [AgentResponseUpdate(contents=[one for one in data.contents if one.type in _SAID])]
        case Message():
            return []
        case AgentExecutorResponse():
            return _updates(data.agent_response)
        case AgentResponse():
            ending = AgentResponseUpdate(finish_reason=data.finish_reason)
            return [*(update for message in data.messages for update in _updates(message)), ending]
        case [Message(), *_]:
            # A whole conversation, of which the user has seen all up to their own last message.
            asked = max((index for index, message in enumerate(data) if message.role == "user"), default=0)
            return [update for message in data[asked:] for update in _updates(message)]
    outputs = reply_of(data, lambda value: json.dumps(as_json(value), ensure_ascii=False))
    return [update for output in outputs for update in _updates(output)]
