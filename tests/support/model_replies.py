"""The steps of a scripted model's reply, and their form in each of the three APIs."""

import hashlib
import itertools
import json
import threading
from dataclasses import dataclass, field

from agenthost.protocol import sse
from agenthost.protocol.events import EventWriter

# What every reply reports.
USAGE = {"input": 11, "output": 7, "cached": 3, "reasoning": 2}
_numbers = itertools.count(1)


@dataclass
class Think:
    """Anthropic's API signs all reasoning. With `signed`, Responses gives it an `encrypted_content`."""

    text: str
    signed: bool = False


@dataclass
class Cite:
    """A source for the text before it."""

    url: str
    title: str


@dataclass
class InContainer:
    """On Responses, cites a file that a code interpreter has made."""

    file_id: str
    filename: str


@dataclass
class Refuse:
    text: str


@dataclass
class Call:
    name: str
    arguments: dict | str = field(default_factory=dict)
    call_id: str = field(default_factory=lambda: f"call_{next(_numbers)}")

    @property
    def function(self):
        text = self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)
        return {"name": self.name, "arguments": text}


@dataclass
class Raw:
    """A Responses item or an Anthropic block, sent as it stands."""

    item: dict


@dataclass
class Fail:
    """Refuses the request. Clients do not retry a 400."""

    status: int = 400
    message: str = "a private detail"


@dataclass
class Hold:
    """Stops the reply until `release` is set. `dropped` is set if a streaming client hangs up first."""

    reached: threading.Event = field(default_factory=threading.Event)
    release: threading.Event = field(default_factory=threading.Event)
    dropped: threading.Event = field(default_factory=threading.Event)


class CutShort:
    """Makes the reply end at the token limit."""


class Filtered:
    """Makes the reply end at the content filter."""


def signature(text):
    return f"signed-{hashlib.sha256(text.encode()).hexdigest()[:16]}"


def chat(model, steps, send):
    head = {"id": f"chatcmpl-{next(_numbers)}", "created": 1, "model": model}

    def chunk(delta, finish=None, **rest):
        choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish}]
        data = {**head, "object": "chat.completion.chunk", "choices": choices, **rest}
        send(f"data: {json.dumps(data)}\n\n".encode())

    message, finish = {"role": "assistant", "content": None}, "stop"
    chunk({"role": "assistant"})
    for step in steps:
        if isinstance(step, Call):
            call, finish = {"id": step.call_id, "type": "function", "function": step.function}, "tool_calls"
            message.setdefault("tool_calls", []).append(call)
            chunk({"tool_calls": [{"index": len(message["tool_calls"]) - 1, **call}]})
        elif isinstance(step, CutShort | Filtered):
            finish = "length" if isinstance(step, CutShort) else "content_filter"
        elif isinstance(step, Cite):
            source = {**vars(step), "start_index": 0, "end_index": len(message["content"])}
            message.setdefault("annotations", []).append({"type": "url_citation", "url_citation": source})
            chunk({"annotations": message["annotations"][-1:]})
        else:
            key = {Think: "reasoning_content", Refuse: "refusal", str: "content"}[type(step)]
            text = getattr(step, "text", step)
            message[key] = (message.get(key) or "") + text
            chunk({key: text})
    usage = _usage("prompt", "completion")
    chunk({}, finish)
    chunk(None, usage=usage)
    send(b"data: [DONE]\n\n")
    choice = {"index": 0, "message": message, "finish_reason": finish}
    return {**head, "object": "chat.completion", "choices": [choice], "usage": usage}


def responses(model, steps, send):
    response = {"id": f"resp_{next(_numbers)}", "object": "response", "created_at": 1, "model": model}
    response |= {"status": "in_progress", "output": [], "error": None, "incomplete_details": None}
    response |= {"tools": [], "tool_choice": "auto", "parallel_tool_calls": True, "metadata": {}}
    ending, on_next_item = {"status": "completed"}, {}

    def forward(event):
        if event["type"] == "response.output_item.done":
            event["item"].update(on_next_item)
        send(sse.frames([_as_refusal(event) if "content" in on_next_item else event]))

    def whole_item(kind, text, **fields):
        writer.close_item()
        on_next_item.update(fields)
        writer.piece(kind, text)
        writer.close_item()
        on_next_item.clear()

    writer = EventWriter(forward)
    writer.announce("created", response)
    writer.announce("in_progress", response)
    for step in steps:
        if isinstance(step, Call):
            call = {"type": "function_call", "id": f"fc_{next(_numbers)}", "call_id": step.call_id}
            writer.add_item({**call, **step.function, "status": "completed"})
        elif isinstance(step, Raw):
            writer.add_item(step.item)
        elif isinstance(step, CutShort | Filtered):
            reason = "max_output_tokens" if isinstance(step, CutShort) else "content_filter"
            ending = {"status": "incomplete", "incomplete_details": {"reason": reason}}
        elif isinstance(step, Cite):
            writer.cite(step.url, step.title, 0, None)
        elif isinstance(step, InContainer):
            place = {"container_id": "cntr_1", "start_index": 0, "end_index": 1}
            writer.annotate({"type": "container_file_citation", **vars(step), **place})
        elif isinstance(step, Refuse):
            whole_item("message", step.text, content=[{"type": "refusal", "refusal": step.text}])
        elif isinstance(step, Think) and step.signed:
            whole_item("reasoning", step.text, encrypted_content=signature(step.text))
        else:
            writer.piece(*(("reasoning", step.text) if isinstance(step, Think) else ("message", step)))
    writer.close_item()
    response = {**response, **ending, "output": writer.output, "usage": _usage("input", "output")}
    send(sse.frames(writer.ending(response)))
    return response


def _as_refusal(event):
    event = {**event, "type": event["type"].replace("output_text", "refusal")}
    if "part" in event:
        event["part"] = {"type": "refusal", "refusal": event["part"]["text"]}
    if "text" in event:
        event["refusal"] = event.pop("text")
    return event


def messages(model, steps, send):
    """Anthropic's Messages API."""
    usage = {"input_tokens": USAGE["input"], "output_tokens": 0}
    message = {"id": f"msg_{next(_numbers)}", "type": "message", "role": "assistant", "model": model}
    message |= {"content": [], "stop_reason": None, "stop_sequence": None, "usage": usage}
    blocks, reason = [], "end_turn"

    def event(kind, **fields):
        send(f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode())

    def start(block):
        if blocks:
            event("content_block_stop", index=len(blocks) - 1)
        event("content_block_start", index=len(blocks), content_block=block)
        blocks.append(dict(block))

    def delta(kind, **fields):
        event("content_block_delta", index=len(blocks) - 1, delta={"type": kind, **fields})

    event("message_start", message=message)
    for step in steps:
        if isinstance(step, Call):
            start({"type": "tool_use", "id": step.call_id, "name": step.name, "input": {}})
            delta("input_json_delta", partial_json=step.function["arguments"])
            blocks[-1]["input"], reason = step.arguments, "tool_use"
        elif isinstance(step, Think):
            start({"type": "thinking", "thinking": "", "signature": ""})
            delta("thinking_delta", thinking=step.text)
            delta("signature_delta", signature=signature(step.text))
            blocks[-1] |= {"thinking": step.text, "signature": signature(step.text)}
        elif isinstance(step, Raw):
            start(step.item)
        elif isinstance(step, CutShort | Filtered):
            reason = "max_tokens" if isinstance(step, CutShort) else "refusal"
        elif isinstance(step, Cite):
            source = {"type": "web_search_result_location", "cited_text": "", "encrypted_index": "1"}
            delta("citations_delta", citation=source | vars(step))
            blocks[-1].setdefault("citations", []).append(source | vars(step))
        else:
            if not blocks or blocks[-1]["type"] != "text" or "citations" in blocks[-1]:
                start({"type": "text", "text": ""})
            delta("text_delta", text=getattr(step, "text", step))
            blocks[-1]["text"] += getattr(step, "text", step)
            reason = "refusal" if isinstance(step, Refuse) else reason
    if blocks:
        event("content_block_stop", index=len(blocks) - 1)
    usage = usage | {"output_tokens": USAGE["output"]}
    event("message_delta", delta={"stop_reason": reason, "stop_sequence": None}, usage=usage)
    event("message_stop")
    return message | {"content": blocks, "stop_reason": reason, "usage": usage}


def _usage(read, written):
    return {
        f"{read}_tokens": USAGE["input"],
        f"{written}_tokens": USAGE["output"],
        "total_tokens": USAGE["input"] + USAGE["output"],
        f"{read}_tokens_details": {"cached_tokens": USAGE["cached"], "cache_write_tokens": 0},
        f"{written}_tokens_details": {"reasoning_tokens": USAGE["reasoning"]},
    }
