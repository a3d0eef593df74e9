"""The host's items as LangChain messages."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from uuid import uuid4

from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    BaseMessage,
    HumanMessage,
    RemoveMessage,
    SystemMessage,
    ToolMessage,
    convert_to_messages,
)
from langchain_core.messages.tool import ToolCall
from langgraph.channels import BaseChannel, LastValue
from langgraph.types import Overwrite

from agenthost.adapters import HOST_LABEL, Exchange, Item, steps_in

KEY = "messages"
INSTRUCTIONS_ID = "agenthost-instructions"
_MALFORMED = "This call did not run, since its arguments were not valid JSON."
_ROLES = {"user": HumanMessage, "assistant": AIMessage, "system": SystemMessage, "developer": SystemMessage}


def from_items(items: Sequence[Item]) -> list[BaseMessage]:
    messages: list[BaseMessage] = []
    for step in steps_in([_without_toolbox_files(item) for item in items]):
        if isinstance(step, Exchange):
            messages += exchange(
                step.call_id, step.name, _arguments(step.arguments), _content(step.result or "")
            )
        else:
            messages.append(_ROLES[step["role"]](_content(step["content"]), id=id_for(step["id"])))
    return messages


def _without_toolbox_files(item: Item) -> Item:
    """The result's text names them. Chat Completions would refuse them, and a graph's model is unknown."""
    is_own = item.get("server_label", HOST_LABEL) == HOST_LABEL
    return item if is_own else {key: value for key, value in item.items() if key != "attachments"}


def id_for(item_id: str) -> str:
    """Clients may choose item ids, and the prefix keeps them from replacing a message of the graph's own."""
    return f"item-{item_id}"


def is_item(message: BaseMessage) -> bool:
    return (message.id or "").startswith(id_for(""))


def instructions(text: str) -> BaseMessage:
    return SystemMessage(text, id=INSTRUCTIONS_ID)


def outputs_in(items: Sequence[Item]) -> dict[str, Any]:
    """The content of each client function's output, by call id."""
    outputs = (item for item in items if item["type"] == "function_call_output")
    return {item["call_id"]: _content(item["output"]) for item in outputs}


def exchange(call_id: str, name: str, arguments: dict[str, Any], content: Any) -> list[BaseMessage]:
    call = ToolCall(id=call_id, name=name, args=arguments)
    return [AIMessage("", tool_calls=[call], id=str(uuid4())), result(call, content)]


def result(call: ToolCall, content: Any) -> BaseMessage:
    return ToolMessage(content, tool_call_id=call["id"], name=call["name"], id=str(uuid4()))


def in_state(state: Any) -> list[Any]:
    """The `messages` of a state or an update, in whatever form the graph gave them."""
    value = state.get(KEY) if isinstance(state, Mapping) else getattr(state, KEY, None)
    if isinstance(value, Overwrite):
        value = value.value
    if isinstance(value, dict) and "$writes" in value:
        return [message for write in value["$writes"] for message in in_state({KEY: write})]
    return value if isinstance(value, list) else [value] if value else []


def parse(values: Sequence[Any]) -> Iterator[BaseMessage]:
    """Those of `values` that are messages. A graph with mappers may keep anything under `messages`."""
    for value in values:
        try:
            yield from convert_to_messages([value])
        except (ValueError, NotImplementedError):
            continue


def unanswered(state: Any) -> list[ToolCall]:
    """The calls that the messages end on and that have no result. A model refuses to go on from these."""
    answered = set()
    for message in parse(in_state(state)[::-1]):
        if not isinstance(message, ToolMessage):
            return [call for call in getattr(message, "tool_calls", []) if call["id"] not in answered]
        answered.add(message.tool_call_id)
    return []


def answered_in(values: Sequence[Any]) -> set[str]:
    return {message.tool_call_id for message in parse(values) if isinstance(message, ToolMessage)}


def with_malformed_calls_answered(given: list[BaseMessage]) -> list[BaseMessage]:
    """Nothing runs a call whose arguments are not JSON, and models refuse a call without a result."""
    answered = {one.tool_call_id for one in given if isinstance(one, ToolMessage)}
    whole = []
    for message in given:
        ids = [call["id"] for call in getattr(message, "invalid_tool_calls", ()) if call["id"]]
        whole += [message, *(ToolMessage(_MALFORMED, tool_call_id=key) for key in ids if key not in answered)]
    return whole


def may_withhold(update: Any, known: Mapping[object, object]) -> bool:
    """Whether an update may remove or change a message that is `known`, with no summary in its place."""
    written = list(parse(in_state(update)))
    if not any(isinstance(one, RemoveMessage) for one in written) and not isinstance(
        update.get(KEY), Overwrite
    ):
        # A message of which only chunks are known is being written for the first time.
        return any(one.id in known and not isinstance(known[one.id], AIMessageChunk) for one in written)
    summaries = [one for one in written if one.type in ("human", "system") and one.id not in known]
    return not summaries and not update.get("summary")


def can_remove(channel: BaseChannel[Any, Any, Any]) -> bool:
    """Whether the channel's reducer knows RemoveMessage. `operator.add` would hand one to the model."""
    trial = channel.copy()
    trial.update([[SystemMessage("", id="trial")]])
    trial.update([[RemoveMessage(id="trial")]])
    return not trial.get()


def behind(first: list[BaseMessage], channel: Any, present: list[Any], update: list[Any]) -> Any:
    """The input that puts `first` before all else. A reducer could only add it at the end."""
    if not isinstance(channel, LastValue):
        trial = channel.copy()
        trial.update([Overwrite(present)])
        trial.update([update])
        return Overwrite([*first, *trial.get()])
    return first + update


def _arguments(text: str) -> dict[str, Any]:
    try:
        arguments = json.loads(text)
    except ValueError:
        arguments = text
    return arguments if isinstance(arguments, dict) else {"input": arguments}


def _content(parts: str | list[dict[str, Any]]) -> Any:
    if isinstance(parts, str):
        return parts
    blocks = [_block(part) for part in parts]
    return blocks[0]["text"] if [block["type"] for block in blocks] == ["text"] else blocks or ""


def _block(part: dict[str, Any]) -> dict[str, Any]:
    """A content block in a form that LangChain translates for each provider."""
    if part["type"] == "input_image" and "image_url" in part:
        return {"type": "image_url", "image_url": {"url": part["image_url"], "detail": part["detail"]}}
    if part["type"] == "input_image":
        return {"type": "image", "file_id": part["file_id"]}
    if part["type"] == "input_audio":
        sound = part["input_audio"]
        return {"type": "audio", "base64": sound["data"], "mime_type": f"audio/{sound['format']}"}
    if part["type"] != "input_file":
        return {"type": "text", "text": part.get("text", part.get("refusal"))}
    block = {"type": "file", "extras": {"filename": part.get("filename", "file")}}
    if "file_data" in part:
        head, _, data = part["file_data"].rpartition(";base64,")
        return block | {"base64": data, "mime_type": head.removeprefix("data:") or "application/pdf"}
    return block | ({"url": part["file_url"]} if "file_url" in part else {"file_id": part["file_id"]})
