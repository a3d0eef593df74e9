"""A request to a scripted model, read in the same way for each of the three APIs."""

import json
from dataclasses import dataclass
from typing import NamedTuple


class Entry(NamedTuple):
    """`role` is a message's, or "call", "tool" or "reasoning"."""

    role: str
    text: str
    call_id: str | None = None
    # A call's arguments, reasoning's signature, or the images, files and audio of anything else.
    rest: object = ()


@dataclass
class Request:
    path: str
    headers: dict
    body: dict

    @property
    def api(self):
        return self.path.partition("?")[0].rpartition("/")[2]

    @property
    def entries(self):
        """The conversation as (role, text). A call is ("call", name), and a result ("tool", …)."""
        return [(one.role, one.text) for one in self.conversation() if one.role != "reasoning"]

    def said(self, *roles):
        return [text for role, text in self.entries if role in roles]

    @property
    def heard(self):
        return self.said("user")

    @property
    def results(self):
        return self.said("tool")

    @property
    def instructions(self):
        apart = self.body.get("instructions") or _text(self.body.get("system"))
        return "\n".join([apart, *self.said("system", "developer")]).strip()

    @property
    def tools(self):
        return [tool.get("function", tool).get("name") for tool in self.body.get("tools") or []]

    @property
    def well_paired(self):
        """Real services refuse a history unless each call has exactly one result."""
        calls, results = ([e.call_id for e in self.conversation() if e.role == r] for r in ("call", "tool"))
        return sorted(calls) == sorted(results) and len(set(calls)) == len(calls)

    @property
    def items(self):
        given = self.body.get("messages") or self.body.get("input") or []
        return [{"role": "user", "content": given}] if isinstance(given, str) else given

    def conversation(self):
        read = _from_anthropic if self.api == "messages" else _from_openai
        return [entry for item in self.items for entry in read(item)]


def _from_openai(item):
    match item.get("type"):
        case "function_call":
            yield Entry("call", item["name"], item["call_id"], _arguments(item["arguments"]))
        case "function_call_output":
            yield _content("tool", item["output"], item["call_id"])
        case "reasoning":
            yield Entry("reasoning", _text(item.get("summary")), None, item.get("encrypted_content"))
        case _ if "role" in item:
            if item.get("reasoning_content"):
                yield Entry("reasoning", item["reasoning_content"], None, None)
            content = item.get("content") or item.get("refusal")
            if content or item["role"] != "assistant":
                yield _content(item["role"], content, item.get("tool_call_id"))
            for call in item.get("tool_calls") or []:
                function = call["function"]
                yield Entry("call", function["name"], call["id"], _arguments(function["arguments"]))


def _from_anthropic(message):
    if isinstance(message["content"], str):
        yield Entry(message["role"], message["content"])
        return
    parts = []
    for block in [*message["content"], {"type": "end"}]:
        if block["type"] in ("text", "image", "document"):
            parts.append(block)
            continue
        if parts:
            yield _content(message["role"], parts)
            parts = []
        if block["type"] == "tool_use":
            yield Entry("call", block["name"], block["id"], block["input"])
        elif block["type"] == "tool_result":
            yield _content("tool", block.get("content"), block["tool_use_id"])
        elif block["type"] == "thinking":
            yield Entry("reasoning", block["thinking"], None, block.get("signature"))


def _content(role, content, call_id=None):
    parts = content if isinstance(content, list) else []
    files = tuple(_source(part) for part in parts if "text" not in part and "refusal" not in part)
    return Entry(role, _text(content), call_id, files)


def _source(part):
    """An attachment's URL, id or Base64 data."""
    for key in (
        "image_url",
        "file",
        "input_audio",
        "source",
        "url",
        "file_url",
        "file_data",
        "data",
        "file_id",
    ):
        if found := part.get(key):
            return _source(found) if isinstance(found, dict) else found.rpartition(";base64,")[2]
    return json.dumps(part)


def _arguments(text):
    try:
        return json.loads(text)
    except ValueError:
        return text


def _text(content):
    if isinstance(content, str):
        return content
    return "".join(part.get("text", part.get("refusal", "")) for part in content or [])
