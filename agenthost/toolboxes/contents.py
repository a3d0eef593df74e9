"""Reads an MCP tool's result as text and files. The text names each file, for a model that cannot take it."""

import base64
import json
from typing import Any
from urllib.parse import unquote

import mcp_types as types

from agenthost.protocol.wire import json_text
from agenthost.toolboxes.results import File


def read(result: types.CallToolResult) -> tuple[str, list[File]]:
    pieces = [_piece(block) for block in result.content]
    texts = [block.text for block in result.content if isinstance(block, types.TextContent)]
    if result.structured_content is not None and not _repeats(result.structured_content, texts):
        pieces.append(json_text(result.structured_content))
    lines = (piece if isinstance(piece, str) else _mention(piece) for piece in pieces)
    return "\n".join(lines), [piece for piece in pieces if isinstance(piece, File)]


def _piece(block: types.ContentBlock) -> str | File:
    match block:
        case types.TextContent():
            return block.text
        case types.ImageContent() | types.AudioContent():
            return _decoded(block.data, block.mime_type, "")
        case types.ResourceLink():
            about = (block.title or block.name, block.mime_type, block.description)
            return f"[resource: {block.uri}] {', '.join(filter(None, about))}"
    resource = block.resource
    if isinstance(resource, types.TextResourceContents):
        return resource.text
    name = unquote(resource.uri.partition("?")[0].rpartition("/")[2])
    return _decoded(resource.blob, resource.mime_type, name)


def _decoded(encoded: str, mime_type: str | None, name: str) -> str | File:
    media_type = (mime_type or "").partition(";")[0].strip().lower() or "application/octet-stream"
    try:
        data = base64.b64decode("".join(encoded.split()), validate=True)
    except ValueError:
        data = b""
    if not data:
        return f"[{media_type} left out: it is empty, or is not Base64]"
    if media_type.startswith("text/") or media_type == "application/json":
        try:
            return data.decode()
        except UnicodeDecodeError:
            pass
    return File(media_type.replace("image/jpg", "image/jpeg"), data, name)


def _mention(file: File) -> str:
    return f"[attachment: {', '.join(filter(None, [file.name, file.media_type]))}]"


def _repeats(structured: Any, texts: list[str]) -> bool:
    """Servers should send it as text too. The SDK wraps a bare value in `result`, and splits a list."""
    values = [_parsed(text) for text in texts]
    bare = (
        structured["result"] if isinstance(structured, dict) and set(structured) == {"result"} else structured
    )
    return bool(texts) and (structured in values or bare in (*values, *texts, values, texts))


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
