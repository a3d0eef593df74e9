"""Reduces Responses items to what any model can be shown: messages, and tool calls with their results."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from agenthost.agents.outputs import HOST_LABEL
from agenthost.agents.turn import denial
from agenthost.protocol.items import Item, cited_files, text_of

# A tool's result: text, or content parts.
Result = str | list[dict[str, Any]]
# The longest call id that Chat Completions takes.
_MAX_CALL_ID = 40


@dataclass
class Exchange:
    """One tool call and its result."""

    call_id: str
    name: str
    arguments: str
    result: Result | None = None


Step = Item | Exchange


def steps_in(items: Sequence[Item]) -> list[Step]:
    """The messages and finished calls among `items`.

    Models refuse a call without a result, a result without a call, and reasoning that is not their own.
    """
    steps: list[Step] = []
    asked: dict[str, Exchange] = {}
    for item in items:
        match item["type"]:
            case "message" if text_of(item) or not cited_files(item):
                steps.append(item)
            case "function_call" | "mcp_approval_request":
                asked_as = item.get("call_id") or item["id"]
                asked[asked_as] = _exchange(asked_as, item)
                steps.append(asked[asked_as])
            case "function_call_output" if item["call_id"] in asked:
                asked.pop(item["call_id"]).result = item["output"]
            # An approved call has an `mcp_call` of its own.
            case "mcp_approval_response" if not item["approve"] and item["approval_request_id"] in asked:
                asked.pop(item["approval_request_id"]).result = denial(item.get("reason"))
            case "mcp_call":
                steps.append(_exchange(item["id"], item, _result_of(item)))
    return [step for step in steps if not isinstance(step, Exchange) or step.result is not None]


def _exchange(call_id: str, item: Item, result: Result | None = None) -> Exchange:
    return Exchange(call_id[-_MAX_CALL_ID:], item["name"], item["arguments"], result)


def _is_for_models(part: dict[str, Any], call: Item) -> bool:
    """A toolbox may return any file, such as an archive, which a model service would refuse."""
    if "file_id" in part and call["name"] == "attachment":  # The service takes no container's file as input.
        return False
    is_pdf = part.get("file_data", "").startswith("data:application/pdf;")
    return call.get("server_label") == HOST_LABEL or "file_data" not in part or is_pdf


def _result_of(call: Item) -> Result:
    match call.get("error"):
        case None if "attachments" in call:
            text = [{"type": "input_text", "text": call["output"]}] if call.get("output") else []
            return [*text, *(part for part in call["attachments"] if _is_for_models(part, call))]
        case None:
            return str(call.get("output", ""))
        case {"content": [{"text": text}]}:
            return str(text)
        case error:
            return str(error["content"])
