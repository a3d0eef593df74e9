"""Between files and the content parts that hold them, and files in a tool's result."""

import base64
import copy
import dataclasses
import json
from collections.abc import Callable
from typing import Any
from urllib.parse import quote, unquote_to_bytes

from agenthost.agents.fields import Unsupported
from agenthost.agents.media_types import extension_of, is_text
from agenthost.agents.outputs import File, Output, ToolCall

_AUDIO = {"mp3": "audio/mpeg", "wav": "audio/wav"}
# How far into a tool's result files are looked for.
_DEPTH = 6
_PLAIN = frozenset({str, int, float, bool, bytes, type(None)})


def file_in(part: dict[str, Any]) -> File | None:
    """The file that a content part holds. None for text, a URL, an id, or data that is not Base64."""
    source = part.get("image_url") or part.get("file_data") or ""
    if sound := part.get("input_audio"):
        source = f"data:{_AUDIO[sound['format']]};base64,{sound['data']}"
    elif "file_data" in part and not source.startswith("data:"):
        source = f"data:;base64,{source}"
    if not source.startswith("data:"):
        return None
    header, _, payload = source.partition(",")
    try:
        is_base64 = header.endswith(";base64")
        data = base64.b64decode("".join(payload.split()), validate=True) if is_base64 else None
    except ValueError:
        return None
    stated = header.removeprefix("data:").partition(";")[0]
    media_type = stated if "/" in stated and "*" not in stated else ""
    name = part.get("filename") or unnamed(media_type)
    return File(name, unquote_to_bytes(payload) if data is None else data, media_type)


def text_file_in(part: dict[str, Any]) -> str | None:
    """The text in an `input_file` part, for a model that takes no text file. None for any other part."""
    source = part.get("file_data", "")
    stated = source[:300].removeprefix("data:").partition(";")[0]
    if not (is_text(stated) and (file := file_in(part))):
        return None
    try:
        # UTF-8, -16 and -32 show in the first bytes. A guess at any other could change names and amounts.
        text = file.data.decode(json.detect_encoding(file.data))
    except UnicodeDecodeError:
        problem = f"holds the text file {file.name[:255]!r} in an unknown encoding. Save it as UTF-8"
        raise Unsupported("input", problem) from None
    return f"[File: {file.name}]\n{text}" if part.get("filename") else text


def unnamed(media_type: str) -> str:
    """A name for a file that came without one."""
    kind = media_type.partition("/")[0]
    return (kind if kind in ("image", "audio", "video") else "file") + extension_of(media_type)


def output_for(part: dict[str, Any]) -> Output:
    """What to yield for an image or file that a model has made, given as a content part.

    The host fetches nothing, so a URL becomes a link, and an id at the model service is only reported.
    """
    if file := file_in(part):
        return file
    url = part.get("image_url") or part.get("file_url") or ""
    if url.startswith(("https://", "http://")):
        return f" <{quote(url, safe='%/:?#[]@!$&()*+,;=')}> "
    if url.startswith("data:") or "file_data" in part or "input_audio" in part:
        raise ValueError("The data of the model's file is not Base64.")
    return ToolCall("attachment", {}, "", attachments=[part], record=False)


def replace_files(value: Any, replace: Callable[[File], Any], depth: int = _DEPTH) -> Any:
    """A copy of `value` with something else in place of each File in it, or `value` itself if it has none."""
    if isinstance(value, File):
        return replace(value)
    if type(value) in _PLAIN or not depth:
        return value
    members: Any
    if isinstance(value, dict):
        members = value.items()
    elif isinstance(value, list | tuple):
        members = enumerate(value)
    elif hasattr(type(value), "model_fields") or dataclasses.is_dataclass(type(value)):
        members = getattr(value, "__dict__", {}).items() or _fields_of(value)
    else:
        return value
    changed = {key: new for key, old in members if (new := replace_files(old, replace, depth - 1)) is not old}
    if not changed:
        return value
    if isinstance(value, dict):
        return {**value, **changed}
    if isinstance(value, list | tuple):
        return [changed.get(index, old) for index, old in enumerate(value)]
    if hasattr(value, "model_dump"):
        return _changed_model(value, changed)
    value = copy.copy(value)
    for name, new in changed.items():
        object.__setattr__(value, name, new)
    return value


def _changed_model(model: Any, changed: dict[str, Any]) -> Any:
    """Plain data if its schema would still want files there. That leaves out what the model excludes."""
    if model.__pydantic_root_model__:
        return changed["root"]
    if all(field.annotation is Any for name, field in type(model).model_fields.items() if name in changed):
        return model.model_copy(update=changed)
    return model.model_dump(exclude=set(changed)) | changed


def _fields_of(value: Any) -> list[tuple[str, Any]]:
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    return [(field.name, getattr(value, field.name, None)) for field in fields]


def reply_of(value: Any, as_text: Callable[[Any], str]) -> list[Output]:
    """The outputs for a run's result. Its files are sent, and any other data names them."""
    members = list(value) if isinstance(value, list | tuple) else [value]
    if any(isinstance(one, File) for one in members) and all(isinstance(one, File | str) for one in members):
        return members
    files: list[File] = []

    def take(file: File) -> str:
        files.append(file)
        return file.name

    value = replace_files(value, take)
    return [value if isinstance(value, str) else as_text(value), *files]
