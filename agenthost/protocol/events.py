"""Builds a response's output items, and the events that announce them. Events are plain JSON values."""

from collections.abc import AsyncGenerator, Callable, Iterable, Sequence
from typing import Any

from agenthost.protocol.ids import new_id
from agenthost.protocol.items import RESULT_KEYS, Item
from agenthost.protocol.response import Response
from agenthost.protocol.wire import well_formed

Event = dict[str, Any]
# A stream: the events that are ready together, or none after a silence. The reader owns each list.
Batches = AsyncGenerator[list[Event], None]


def error_event(sequence: int, error: dict[str, Any]) -> Event:
    """Some clients read the error from the event itself, and some from its `error`."""
    fields = {"code": error["code"], "message": error["message"], "param": None}
    return {"type": "error", "sequence_number": sequence, **fields, "error": error}


class EventWriter:
    """Takes pieces of output in order. Events go to `send`; without it, only `output` is built."""

    def __init__(self, send: Callable[[Event], None] | None, sequence: int = 0) -> None:
        self.output: list[Item] = []
        self.sequence = sequence
        self._send = send
        self._open: Item | None = None
        # Not a list of pieces, each of which would cost ten times its length.
        self._text = bytearray()
        self._half_pair = ""
        self._delta_event: Event = {}
        self._annotations: list[dict[str, Any]] | None = None

    def announce(self, step: str, response: Response, **extensions: Any) -> None:
        self._event(f"response.{step}", response=response, **extensions)

    def piece(self, kind: str, text: str, phase: str | None = None, *, item_id: str | None = None) -> None:
        """Add text to the open item of `kind`, `message` or `reasoning`, opening one if need be."""
        if not text:
            return
        if self._open is None or self._open["type"] != kind or self._open.get("phase") != phase:
            self.start_item(kind, phase, item_id)
        if self._half_pair or not text.isascii():
            text, self._half_pair = self._half_pair + text, ""
            if "\ud800" <= text[-1] <= "\udbff":  # Its other half may start the next piece.
                text, self._half_pair = text[:-1], text[-1]
            text = well_formed(text)
        self._delta(text)

    def cite(self, url: str, title: str, start: int | None, end: int | None) -> None:
        """Add a source to the latest message."""
        index = self._message_index(None)
        text, annotations = self._message_at(index)
        end = len(text) if end is None else min(max(end, 0), len(text))
        if start is None:
            # Several sources in a row stand for the same text.
            ends = (one["end_index"] for one in reversed(annotations) if "end_index" in one)
            start = next((earlier for earlier in ends if earlier < end), 0)
        span = {"start_index": min(max(start, 0), end), "end_index": end}
        self.annotate({"type": "url_citation", "url": url, "title": title, **span})

    def cite_file(self, about: dict[str, Any]) -> None:
        """Add a file to the open answer, or to a new message that may never get any text."""
        if self._open is None or self._open["type"] != "message" or "phase" in self._open:
            self.start_item("message", None, None)
        self.annotate({"type": "file_citation", **about, "index": len(self._text.decode())})

    def annotate(self, annotation: dict[str, Any]) -> None:
        index = self._message_index(None)
        text, annotations = self._message_at(index)
        self._rewrite(index, text, [*annotations, annotation])
        added = {"annotation_index": len(annotations), "annotation": annotation}
        self._event("response.output_text.annotation.added", **self._place_at(index), **added)

    def replace(self, text: str, item_id: str | None) -> None:
        """Deltas cannot be taken back, so the new text shows in the events that end its message."""
        self._replace_at(index := self._message_index(item_id), text)
        if index < len(self.output):
            self._event("response.output_text.done", **self._place_at(index), text=text, logprobs=[])

    def end_message(self, status: str) -> None:
        """One that has only files stays open for the next text, since some clients show only one message."""
        if self._text or self._half_pair or not self._annotations:
            self.close_item(status)

    def _replace_at(self, index: int, text: str) -> None:
        files = [one for one in self._message_at(index)[1] if "file_id" in one]
        self._rewrite(index, text, [one | {"index": min(one["index"], len(text))} for one in files])

    def _message_at(self, index: int) -> tuple[str, list[dict[str, Any]]]:
        if index == len(self.output):
            return self._text.decode(), self._annotations or []
        [part] = self.output[index]["content"]
        return part["text"], part["annotations"]

    def _rewrite(self, index: int, text: str, annotations: list[dict[str, Any]]) -> None:
        if index == len(self.output):
            self._text, self._annotations = bytearray(text.encode()), annotations
        else:  # A copy, since an event that is not sent yet holds the item.
            self.output[index] = {**self.output[index], "content": [_part("message", text, annotations)]}

    def _place_at(self, index: int) -> dict[str, Any]:
        item = self.output[index] if index < len(self.output) else self._open
        assert item is not None
        return self._place(item) | {"output_index": index}

    def _message_index(self, item_id: str | None) -> int:
        for index in reversed(range(len(self.output) + bool(self._open))):
            item = self.output[index] if index < len(self.output) else self._open
            if item and item["type"] == "message" and item_id in (None, item["id"]):
                return index
        raise ValueError("A Citation or a Replacement must follow the text of its message.")

    def add_item(self, item: Item) -> None:
        """Add an item that arrives whole."""
        self.close_item()
        index = len(self.output)
        if item["type"] in ("function_call", "mcp_call"):
            # Clients expect a call to open without its arguments or result.
            opened = {key: value for key, value in item.items() if key not in RESULT_KEYS}
            opened |= {"arguments": "", "status": "in_progress"}
            self._event("response.output_item.added", output_index=index, item=opened)
            place = {"item_id": item["id"], "output_index": index}
            if item["type"] == "mcp_call":
                self._event("response.mcp_call.in_progress", **place)
            self._event(f"response.{item['type']}_arguments.delta", **place, delta=item["arguments"])
            done = {"name": item["name"], "arguments": item["arguments"]}
            self._event(f"response.{item['type']}_arguments.done", **place, **done)
            if item["type"] == "mcp_call":
                ending = "completed" if item.get("status", "completed") == "completed" else "failed"
                self._event(f"response.mcp_call.{ending}", **place)
        else:
            self._event("response.output_item.added", output_index=index, item=item)
        self._finish(item)

    def close_item(self, status: str = "completed") -> None:
        if self._open is None:
            return
        if self._half_pair:
            self._delta(well_formed(self._half_pair))
        item, place, text = self._open, self._place(self._open), self._text.decode()
        part = _part(item["type"], text, self._annotations)
        self._open, self._text, self._half_pair, self._annotations = None, bytearray(), "", None
        if item["type"] == "message":
            self._event("response.output_text.done", **place, text=text, logprobs=[])
            self._event("response.content_part.done", **place, part=part)
            self._finish({**item, "status": status, "content": [part]})
        else:
            self._event("response.reasoning_summary_text.done", **place, text=text)
            self._event("response.reasoning_summary_part.done", **place, part=part)
            self._finish({**item, "summary": [part]})

    def ending(self, response: Response, last_items: Sequence[Item] = ()) -> list[Event]:
        """The events that would end the stream. Nothing is sent, since the commit has to come first."""
        events: list[Event] = []
        tail = EventWriter(events.append, self.sequence)
        tail.output = list(self.output)
        for item in last_items:
            tail.add_item(item)
        if response["error"]:
            events.append(error_event(tail.sequence, response["error"]))
            tail.sequence += 1
        # No schema has an event for a cancelled response, and merely closing looks like success.
        tail.announce("failed" if response["status"] == "cancelled" else response["status"], response)
        return events

    def restore(self, events: Iterable[Event]) -> None:
        """Carry on after the events of a run that was cut off."""
        for event in events:
            self.sequence = event["sequence_number"] + 1
            if event["type"] == "response.output_item.added":
                self._open = event["item"]
            elif event["type"] == "response.output_item.done":
                self.output.append(event["item"])
                self._open, self._text, self._annotations = None, bytearray(), None
            elif event["type"] == "response.output_text.annotation.added":
                text, annotations = self._message_at(event["output_index"])
                self._rewrite(event["output_index"], text, [*annotations, event["annotation"]])
            elif event["type"] == "response.output_text.done" and event["output_index"] < len(self.output):
                self._replace_at(event["output_index"], event["text"])
            elif event["type"].endswith("_text.delta"):
                self._text += event["delta"].encode()
        self.close_item("incomplete")

    def start_item(self, kind: str, phase: str | None, item_id: str | None) -> None:
        self.close_item()
        item: Item
        delta: Event
        if kind == "message":
            item = {"type": kind, "id": item_id or new_id("msg"), "role": "assistant"}
            item |= {"status": "in_progress", "content": []} | ({"phase": phase} if phase else {})
            added, delta = (
                "response.content_part.added",
                {"type": "response.output_text.delta", "logprobs": []},
            )
        else:
            item = {"type": kind, "id": item_id or new_id("rs"), "summary": []}
            added, delta = (
                "response.reasoning_summary_part.added",
                {"type": "response.reasoning_summary_text.delta"},
            )
        self._open = item
        self._event("response.output_item.added", output_index=len(self.output), item=item)
        self._event(added, **self._place(item), part=_part(kind, ""))
        # Deltas are nearly all of a stream, so what they share is made once.
        self._delta_event = {**delta, **self._place(item)}

    def _place(self, item: Item) -> dict[str, Any]:
        within = "content_index" if item["type"] == "message" else "summary_index"
        return {"item_id": item["id"], "output_index": len(self.output), within: 0}

    def _delta(self, text: str) -> None:
        self._text += text.encode()
        if self._send:
            self._send({**self._delta_event, "sequence_number": self.sequence, "delta": text})
        self.sequence += 1

    def _finish(self, item: Item) -> None:
        self._event("response.output_item.done", output_index=len(self.output), item=item)
        self.output.append(item)

    def _event(self, kind: str, /, **fields: Any) -> None:
        if self._send:
            self._send({"type": kind, "sequence_number": self.sequence, **fields})
        self.sequence += 1


def events_of(response: Response) -> list[Event]:
    """The stream of a response that has ended already."""
    events: list[Event] = []
    writer = EventWriter(events.append)
    empty = dict.fromkeys(("error", "incomplete_details", "usage", "completed_at"))
    for step in ("created", "in_progress"):
        writer.announce(step, response | empty | {"status": "in_progress", "output": []})
    for item in response["output"]:
        parts = (
            item.get("content") or item.get("summary") if item["type"] in ("message", "reasoning") else None
        )
        if not parts or not (parts[0]["text"] or parts[0].get("annotations")):
            writer.add_item(item)
            continue
        writer.start_item(item["type"], item.get("phase"), item["id"])
        writer.piece(item["type"], parts[0]["text"], item.get("phase"))
        for annotation in parts[0].get("annotations", ()):
            writer.annotate(annotation)
        writer.close_item(item.get("status", "completed"))
    return events + writer.ending(response)


def _part(kind: str, text: str, annotations: list[dict[str, Any]] | None = None) -> dict[str, Any]:
    if kind == "message":
        return {"type": "output_text", "text": text, "annotations": annotations or [], "logprobs": []}
    return {"type": "summary_text", "text": text}
