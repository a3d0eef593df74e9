"""Between the host's items and the SDK's, which differ in ids and in how a tool call is written."""

import json
from collections.abc import Callable, Iterator
from typing import Any

from agents import ItemHelpers
from openai.types.responses import ResponseFunctionToolCall
from pydantic_core import to_jsonable_python

from agenthost import Citation, Output, ToolCall
from agenthost.adapters import HOST_LABEL, INPUTS, Exchange, Step, output_for, present, text_file_in, text_of

# For each kind of tool that the model service runs, the keys of its arguments and the key of its result.
_HOSTED = {
    "web_search_call": (("action",), "results"),
    "file_search_call": (("queries",), "results"),
    "code_interpreter_call": (("code",), "outputs"),
    "image_generation_call": (("revised_prompt",), "result"),
}
# The same for the kinds, besides functions, that the SDK runs here. Their results are items of their own.
_LOCAL_ARGUMENTS = ("action", "actions", "operation", "input")
_DOWNLOADING = ("litellm/", "any-llm/", "agents.extensions.models.")
_ANY_CALL = ResponseFunctionToolCall(type="function_call", call_id="", name="", arguments="")


def input_items(steps: list[Step]) -> list[dict[str, Any]]:
    """The host's ids are left out, since the model service would look them up."""
    items: list[dict[str, Any]] = []
    for step in steps:
        if isinstance(step, Exchange):
            call = {"call_id": step.call_id, "name": step.name, "arguments": step.arguments}
            items.append({"type": "function_call", **call})
            items.append({"type": "function_call_output", "call_id": step.call_id, "output": step.result})
        elif step["role"] != "user" or all("text" in part for part in step["content"]):
            items.append({"role": step["role"], "content": text_of(step)})
        else:
            items.append({"role": "user", "content": step["content"]})
    return items


def without_downloads(items: list[Any], model: object) -> list[Any]:
    """`items` with URLs as plain text for LiteLLM and any-llm, which would fetch them from this server."""
    names = [model] if isinstance(model, str) else [kind.__module__ for kind in type(model).__mro__]
    if not any(name.startswith(_DOWNLOADING) for name in names):
        return items

    def safe(part: Any) -> Any:
        url = isinstance(part, dict) and (part.get("image_url") or part.get("file_url"))
        return {"type": "input_text", "text": url} if url and not str(url).startswith("data:") else part

    return _with_each_part(items, safe)


def with_files_as_text(items: list[Any]) -> list[Any]:
    """The only file that Chat Completions takes is a PDF."""

    def as_text(part: Any) -> Any:
        text = isinstance(part, dict) and part.get("file_data") and text_file_in(part)
        return {"type": "input_text", "text": text} if text else part

    return _with_each_part(items, as_text)


def _with_each_part(items: list[Any], change: Callable[[Any], Any]) -> list[Any]:
    return [
        item
        | {key: [*map(change, item[key])] for key in ("content", "output") if isinstance(item.get(key), list)}
        for item in map(fields_of, items)
    ]


def fields_of(raw_item: Any) -> dict[str, Any]:
    """A raw item, which the SDK holds now as a dict and now as a model."""
    fields: dict[str, Any] = (
        raw_item if isinstance(raw_item, dict) else raw_item.model_dump(exclude_none=True)
    )
    return fields


def name_of(call: dict[str, Any]) -> str:
    return str(call.get("name") or call["type"].removesuffix("_call"))


def arguments_of(call: dict[str, Any]) -> dict[str, Any]:
    if "arguments" not in call:
        keys = _HOSTED[call["type"]][0] if call["type"] in _HOSTED else _LOCAL_ARGUMENTS
        return {key: plain(call[key]) for key in keys if key in call}
    try:
        arguments = json.loads(call["arguments"] or "{}", parse_constant=str)
    except ValueError:
        arguments = None
    # What a model garbled is shown as it came.
    return arguments if isinstance(arguments, dict) else {"input": call["arguments"]}


def hosted_call(call: dict[str, Any]) -> ToolCall | None:
    """The call with its result, if the model service ran it."""
    if call["type"] != "mcp_call" and call["type"] not in _HOSTED:
        return None
    error = call.get("error") or ("The tool failed." if call.get("status") == "failed" else None)
    if call["type"] == "image_generation_call":
        return ToolCall(name_of(call), arguments_of(call), error=error)
    return ToolCall(
        name_of(call),
        arguments_of(call),
        call.get(_HOSTED[call["type"]][1] if call["type"] in _HOSTED else "output"),
        error=error if error is None or isinstance(error, str) else json.dumps(error),
        server_label=call.get("server_label", HOST_LABEL),
    )


def files_made(item: dict[str, Any]) -> list[Output]:
    """An image that the model has generated, or the files that it cites in its service's container."""
    if item["type"] == "image_generation_call" and item.get("result"):
        url = f"data:image/{item.get('output_format', 'png')};base64,{item['result']}"
        return [output_for({"type": "input_image", "image_url": url})]
    parts = item["content"] if item["type"] == "message" else ()
    notes = (note for part in parts for note in part.get("annotations") or ())
    return [
        output_for(present(type="input_file", file_id=note["file_id"], filename=note.get("filename")))
        for note in notes
        if note["type"] in ("container_file_citation", "file_path")
    ]


def result_of(value: Any) -> dict[str, Any]:
    """A `ToolCall`'s output and attachments, from what a tool returned or from the parts that it became."""
    parts = value if _are_parts(value) else ItemHelpers.tool_call_output_item(_ANY_CALL, value)["output"]
    if isinstance(parts, str):
        return {"output": plain(value)}
    shown: list[Any] = list(parts)
    text = "\n".join(part["text"] for part in shown if "text" in part)
    return {"output": text, "attachments": [part for part in shown if part["type"] in INPUTS]}


def as_returned(parts: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Content parts, as a tool would return them."""
    return [part | {"type": part["type"].removeprefix("input_")} for part in parts]


def _are_parts(value: Any) -> bool:
    kinds = ("input_text", "input_image", "input_file")
    parts = value if isinstance(value, list) else []
    return bool(parts) and all(isinstance(part, dict) and part.get("type") in kinds for part in parts)


def citations_in(message: dict[str, Any]) -> Iterator[Citation]:
    offset = 0
    for part in message["content"]:
        for note in part.get("annotations") or ():
            if note["type"] == "url_citation":
                start, end = offset + note["start_index"], offset + note["end_index"]
                yield Citation(note["url"], note.get("title", ""), start=start, end=end)
        offset += len(part.get("text", ""))


def plain(value: Any) -> Any:
    """Whatever a tool or an agent returned, as JSON values."""
    return to_jsonable_python(value, fallback=str, inf_nan_mode="null", bytes_mode="base64")
