"""Input items as clients really send them, brought into the one form that the schemas describe."""

from collections.abc import Callable
from typing import Any

from agenthost.protocol.errors import invalid, unsupported
from agenthost.protocol.fields import Fields, present
from agenthost.protocol.file_links import without_links
from agenthost.protocol.foreign_items import Remaining, is_foreign
from agenthost.protocol.ids import ITEM_ID, new_id
from agenthost.protocol.items import Item
from agenthost.protocol.wire import json_text

MAX_ITEMS = 10_000
MAX_PARTS = 1_000
ROLES = ("user", "assistant", "system", "developer")
IMAGE_DETAILS = ("auto", "low", "high", "original")


def parse_items(body: Fields, key: str, most: int = MAX_ITEMS) -> list[Item]:
    """The items under `key`, each with an id, less another provider's. References are left unresolved."""
    sent = body.children(key, most)
    if sent and sent[-1].values.get("type") == "compaction_trigger":  # Anywhere else it is only history.
        raise unsupported(sent[-1].path, "asks for compaction, which only POST /v1/responses/compact does")
    indexes = [at for at, one in enumerate(sent) if "type" not in one.values or not is_foreign(one.values)]
    items = [_plain_message(sent[at].values, new_id("msg")) or _item(sent[at]) for at in indexes]
    return items if len(items) == len(sent) else Remaining(items, indexes)


def user_message(text: str) -> Item:
    return _item(Fields({"role": "user", "content": text}))


def attachments(parts: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The `attachments` of an `mcp_call`."""
    return _attachments(Fields({"attachments": parts}))


def tool_error(message: str) -> dict[str, Any]:
    """The `error` of an `mcp_call`."""
    return {"type": "mcp_tool_execution_error", "content": [{"type": "text", "text": message}]}


def _plain_message(values: dict[str, Any], spare_id: str) -> Item | None:
    """What `_item` gives for a role and a text alone, in a quarter of its time. A replay has hundreds."""
    role, text, linked_id = values.get("role"), values.get("content"), None
    if len(values) != 2 or type(text) is not str or role not in ROLES:
        return None
    if role == "assistant":
        text, linked_id = without_links(text)
    item_id, content = linked_id or spare_id, [_text_part(text, role)]
    return {"type": "message", "id": item_id, "role": role, "status": "completed", "content": content}


def _item(fields: Fields) -> Item:
    untyped = "item_reference" if "id" in fields.values and "role" not in fields.values else "message"
    kind = fields.choice("type", ("item_reference", *_KINDS), untyped)
    if kind == "item_reference":
        return {"type": kind, "id": fields.matching("id", ITEM_ID)}
    prefix, parse = _KINDS[kind]
    item_id = fields.matching("id", ITEM_ID) if fields.get("id", str) else new_id(prefix)
    return {"type": kind, "id": item_id, **parse(fields)}


def _status(fields: Fields) -> str:
    return "incomplete" if fields.values.get("status") == "incomplete" else "completed"


def _message(fields: Fields) -> Item:
    fields.require("role", str)
    role = fields.choice("role", ROLES)
    if isinstance(content := fields.require("content", str, list), str):
        parts = [Fields({"text": content})]
    else:
        parts = fields.children("content", MAX_PARTS)
    phase = fields.choice("phase", ("commentary", "final_answer")) if role == "assistant" else None
    content = [_part(part, role) for part in parts]
    linked_id = None
    for part in (part for part in content if part["type"] == "output_text"):
        part["text"], named = without_links(part["text"])
        linked_id = named or linked_id
    item_id = None if fields.values.get("id") else linked_id
    return present(id=item_id, role=role, status=_status(fields), content=content, phase=phase)


def _part(part: Fields, role: str) -> dict[str, Any]:
    others = ("refusal",) if role == "assistant" else ("input_image", "input_file", "input_audio")
    kind = part.choice("type", ("input_text", "output_text", "text", *others), "text")
    if kind == "refusal":
        return {"type": kind, "refusal": part.require("refusal", str)}
    if kind == "input_image":
        if isinstance(part.values.get("image_url"), dict):  # The Chat Completions spelling.
            part = Fields(
                {**part.values, "image_url": part.child("image_url").require("url", str)}, part.path
            )
        detail = part.choice("detail", IMAGE_DETAILS, "auto")
        return {"type": kind, "detail": detail, **_source(part, "image_url", "file_id")}
    if kind == "input_file":
        source = _source(part, "file_data", "file_url", "file_id")
        return present(type=kind, filename=part.get("filename", str), **source)
    if kind == "input_audio":
        audio = part.child(kind) if kind in part.values else part
        audio.require("format", str)
        sound = {"data": audio.require("data", str), "format": audio.choice("format", ("mp3", "wav"))}
        return {"type": kind, kind: sound}
    return _text_part(part.require("text", str), role)


def _text_part(text: str, role: str) -> dict[str, Any]:
    if role == "assistant":
        return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
    return {"type": "input_text", "text": text}


def _source(part: Fields, *keys: str) -> dict[str, str]:
    source = {key: value for key in keys if (value := part.get(key, str))}
    if not source:
        raise invalid(part.path, f"needs one of {', '.join(keys)}")
    return source


def _arguments(fields: Fields) -> str:
    arguments = fields.get("arguments", str, dict, default="{}")
    return arguments if isinstance(arguments, str) else json_text(arguments)


def _function_call(fields: Fields) -> Item:
    return present(
        call_id=fields.matching("call_id", ITEM_ID),
        name=fields.require("name", str),
        namespace=fields.get("namespace", str),
        arguments=_arguments(fields),
        status=_status(fields),
    )


def _function_call_output(fields: Fields) -> Item:
    output = fields.require("output", str, list)
    if isinstance(output, list):
        output = [_part(part, "user") for part in fields.children("output", MAX_PARTS)]
    return {"call_id": fields.matching("call_id", ITEM_ID), "output": output, "status": _status(fields)}


def _reasoning(fields: Fields) -> Item:
    def texts(key: str, kind: str) -> list[dict[str, str]]:
        return [{"type": kind, "text": part.require("text", str)} for part in fields.children(key, MAX_PARTS)]

    return present(
        summary=texts("summary", "summary_text"),
        content=texts("content", "reasoning_text") or None,
    )


def _server_tool(fields: Fields) -> Item:
    return {
        "server_label": fields.get("server_label", str, default=""),
        "name": fields.get("name", str, default=""),
        "arguments": _arguments(fields),
    }


def _mcp_call(fields: Fields) -> Item:
    error = fields.get("error", str, dict)
    if isinstance(error, dict) and not (
        error.get("type") == "mcp_tool_execution_error" and "content" in error
    ):
        error = json_text(error)
    return present(
        **_server_tool(fields),
        status="failed" if error else _status(fields),
        output=fields.get("output", str),
        error=tool_error(error) if isinstance(error, str) else error,
        approval_request_id=fields.get("approval_request_id", str),
        attachments=_attachments(fields) or None,
    )


def _attachments(fields: Fields) -> list[dict[str, Any]]:
    return [_part(part, "user") for part in fields.children("attachments", MAX_PARTS)]


def _approval_request(fields: Fields) -> Item:
    return present(**_server_tool(fields), description=fields.get("description", str))


def _approval_response(fields: Fields) -> Item:
    return present(
        approval_request_id=fields.matching("approval_request_id", ITEM_ID),
        approve=fields.require("approve", bool),
        reason=fields.get("reason", str),
        # No part of the protocol, but a client that sends them believes that they count.
        arguments=None if fields.values.get("arguments") is None else _arguments(fields),
    )


def _consent_request(fields: Fields) -> Item:
    return {key: fields.get(key, str, default="") for key in ("consent_link", "server_label")}


def _compaction(fields: Fields) -> Item:
    return {"encrypted_content": fields.require("encrypted_content", str)}


_KINDS: dict[str, tuple[str, Callable[[Fields], Item]]] = {
    "message": ("msg", _message),
    "function_call": ("fc", _function_call),
    "function_call_output": ("fco", _function_call_output),
    "reasoning": ("rs", _reasoning),
    "mcp_call": ("mcp", _mcp_call),
    "mcp_approval_request": ("mcpr", _approval_request),
    "mcp_approval_response": ("mcpa", _approval_response),
    "oauth_consent_request": ("oacr", _consent_request),
    "compaction": ("cmp", _compaction),
}
