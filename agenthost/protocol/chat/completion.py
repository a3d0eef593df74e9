"""A Response that has ended, as a chat completion or as an error."""

import re
from typing import Any

from agenthost.protocol.chat.names import chat_name, renamed
from agenthost.protocol.errors import ApiError
from agenthost.protocol.fields import present
from agenthost.protocol.items import Item
from agenthost.protocol.response import IGNORED, Response

# Between the texts of two items.
BREAK = "\n\n"
# A stream cannot take text back. It sends this line, and then the whole reply as it now stands.
REPLACED = "[The agent has replaced the text above with this:]"
_FINISH_REASONS = {"max_output_tokens": "length", "content_filter": "content_filter"}
# Failures that the request is to blame for.
_REQUESTS_FAULT = ("unsupported_parameter", "approval_requires_store")
_QUOTED_PARAM = re.compile(r"'([a-z_.]+)' ")


def completion(response: Response, limit_name: str, ignored: list[str]) -> dict[str, Any]:
    text, annotations = content(response)
    calls = tool_calls(response)
    message = {"role": "assistant", "content": text or (None if calls else ""), "refusal": None}
    extras = present(reasoning_content=reasoning(response) or None, tool_calls=calls or None)
    choice = {"index": 0, "message": {**message, "annotations": annotations, **extras}, "logprobs": None}
    return {
        **heading(response, "chat.completion"),
        "choices": [{**choice, "finish_reason": finish_reason(response)}],
        "usage": usage(response),
        **ignored_parameters(response, limit_name, ignored),
    }


def heading(response: Response, kind: str) -> dict[str, Any]:
    """The id is the response's own, so that a caller can retrieve or delete it."""
    return {
        "id": response["id"],
        "object": kind,
        "created": response["created_at"],
        "model": response["model"],
    }


def ignored_parameters(response: Response, limit_name: str, ignored: list[str]) -> dict[str, list[str]]:
    names = {*ignored, *(chat_name(name, limit_name) for name in response.get(IGNORED, ()))}
    return {IGNORED: sorted(names)} if names else {}


def content(response: Response, offset: int = 0) -> tuple[str, list[dict[str, Any]]]:
    """The text of every message, and its citations. `offset` characters come before it."""
    texts, annotations = [], []
    for part in (part for item in _items(response, "message") for part in item["content"]):
        for cited in part["annotations"]:
            span = {key: cited[key] + offset for key in ("start_index", "end_index")}
            source = {"url": cited["url"], "title": cited["title"], **span}
            file = present(file_id=cited.get("file_id"))
            annotations.append({"type": "url_citation", "url_citation": source, **file})
        if part["text"]:
            texts.append(part["text"])
            offset += len(part["text"]) + len(BREAK)
    return BREAK.join(texts), annotations


def without_withdrawn(text: str) -> str:
    """What a client has kept of a stream, as the host stored it."""
    _, replaced, rest = text.partition(REPLACED)
    return rest.removeprefix(BREAK) if replaced else text


def reasoning(response: Response) -> str:
    return BREAK.join(part["text"] for item in _items(response, "reasoning") for part in item["summary"])


def tool_calls(response: Response) -> list[dict[str, Any]]:
    return [
        {
            "id": call["call_id"],
            "type": "function",
            "function": {key: call[key] for key in ("name", "arguments")},
        }
        for call in _items(response, "function_call")
    ]


def finish_reason(response: Response) -> str:
    cut_short = (response["incomplete_details"] or {}).get("reason", "")
    return _FINISH_REASONS.get(cut_short) or ("tool_calls" if _items(response, "function_call") else "stop")


def usage(response: Response) -> dict[str, Any] | None:
    if not (counts := response["usage"]):
        return None
    return {
        "prompt_tokens": counts["input_tokens"],
        "completion_tokens": counts["output_tokens"],
        "total_tokens": counts["total_tokens"],
        "prompt_tokens_details": counts["input_tokens_details"],
        "completion_tokens_details": counts["output_tokens_details"],
    }


def failure(response: Response, limit_name: str) -> ApiError | None:
    """The protocol has no failed completion, so a turn that failed or was cancelled is an error."""
    if response["status"] in ("completed", "incomplete"):
        return None
    error = response["error"] or {"cause": "cancelled", "message": "The turn was cancelled."}
    cause, message = error["cause"], error["message"]
    quoted = _QUOTED_PARAM.match(message) if cause == "unsupported_parameter" else None
    status, param = 400 if cause in _REQUESTS_FAULT else 500, quoted[1] if quoted else None
    return renamed(ApiError(status, cause, message, param=param, response_id=response["id"]), limit_name)


def _items(response: Response, kind: str) -> list[Item]:
    return [item for item in response["output"] if item["type"] == kind]
