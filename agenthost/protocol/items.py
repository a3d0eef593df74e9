"""Reading Responses items, which are plain dicts in the form that `parse_items` gives them."""

from typing import Any

from agenthost.protocol.ids import QUESTION_PREFIX

Item = dict[str, Any]
# Where an `mcp_call` has its result.
RESULT_KEYS = ("output", "error", "attachments")


def is_user_message(item: Item) -> bool:
    return bool(item["type"] == "message" and item["role"] == "user")


def is_from_agent(item: Item) -> bool:
    if item["type"] == "message":
        return bool(item["role"] == "assistant")
    return item["type"] not in ("function_call_output", "mcp_approval_response")


def text_of(item: Item) -> str:
    """The text of a message or of a function's output, without its images and files."""
    content = item["output"] if item["type"] == "function_call_output" else item["content"]
    if isinstance(content, str):
        return content
    return "\n".join([part["text"] for part in content if "text" in part])


def parts_of(item: Item) -> list[dict[str, Any]]:
    """The content parts of a message, of a function's output, or that are attached to a tool's result."""
    parts = item.get("attachments") or item.get("content") or item.get("output")
    return parts if isinstance(parts, list) else []


def with_parts(item: Item, parts: list[dict[str, Any]]) -> Item:
    return item | {next(key for key in ("attachments", "content", "output") if item.get(key)): parts}


def cited_files(item: Item) -> list[dict[str, Any]]:
    """The annotations by which a message gives the user files."""
    parts = item["content"] if item["type"] == "message" else ()
    return [one for part in parts for one in part.get("annotations", ()) if "file_id" in one]


def is_pause(item: Item) -> bool:
    """Whether `item` asks a person for an approval or an answer."""
    if item["type"] == "function_call":
        return bool(item["call_id"].startswith(f"{QUESTION_PREFIX}_"))
    return bool(item["type"] == "mcp_approval_request")


def asked_id(item: Item) -> str | None:
    """The id under which `item` awaits a result or decision."""
    if item["type"] == "function_call":
        return item.get("call_id")
    return item.get("id") if item["type"] == "mcp_approval_request" else None


def answered_id(item: Item) -> str | None:
    """The `asked_id` of the item that `item` follows from."""
    return item.get("call_id" if item["type"] == "function_call_output" else "approval_request_id")


def pause_answered_by(item: Item) -> str | None:
    """The id of the approval or question that `item` answers."""
    if item["type"] == "mcp_approval_response":
        return answered_id(item)
    if item["type"] == "function_call_output" and item["call_id"].startswith(f"{QUESTION_PREFIX}_"):
        return answered_id(item)
    return None
