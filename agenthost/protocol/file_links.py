"""A reply's files as Markdown links after its text, for clients that show only text."""

import re
from collections.abc import Iterator
from contextlib import aclosing

from agenthost.protocol.events import Batches, Event
from agenthost.protocol.items import Item, cited_files
from agenthost.protocol.response import Response

# The fragment names the message, which tells a replay from chats that have the same text and other files.
_MARK = "/content#msg_"
_LINK = re.compile(
    r"(?:\n\n)?^\[(?:[^\\\]\n]|\\.){1,600}+\]\(\S*?/files/file-[0-9a-f]{32}/content#(msg_[0-9a-f]{32})\)",
    re.MULTILINE,
)
_SPECIAL = re.compile(r"[\\`*_\[\]<>&!$|~]")


def in_response(response: Response, files_url: str) -> Response:
    is_text = _is_text(response)
    return response | {"output": [_linked(item, files_url, is_text) for item in response["output"]]}


async def in_stream(batches: Batches, files_url: str) -> Batches:
    stream = _Stream(files_url)
    async with aclosing(batches):
        async for batch in batches:
            batch[:] = [shown for event in batch for shown in stream.take(event)]
            yield batch


def without_links(text: str) -> tuple[str, str | None]:
    """The text as the host has stored it, and the id of a message that its links name."""
    ids = _LINK.findall(text) if _MARK in text else None
    return (_LINK.sub("", text), ids[-1]) if ids else (text, None)


class _Stream:
    """A message's links are its last delta. Its ending waits for the item, which has all annotations."""

    __slots__ = ("_files_url", "_held", "_is_text", "_item_id", "_sequence")

    def __init__(self, files_url: str) -> None:
        self._files_url, self._is_text, self._sequence = files_url, True, 0
        # The open message, if it has files, and its events from `output_text.done` on.
        self._item_id: str | None = None
        self._held: list[Event] = []

    def take(self, event: Event) -> Iterator[Event]:
        for shown in self._shown(event):
            is_same = shown["sequence_number"] == self._sequence
            yield shown if is_same else shown | {"sequence_number": self._sequence}
            self._sequence += 1

    def _shown(self, event: Event) -> Iterator[Event]:
        is_its = self._item_id is not None and event.get("item_id") == self._item_id
        if "response" in event:
            self._is_text &= _is_text(event["response"])  # An event of progress leaves the format out.
            yield event | {"response": in_response(event["response"], self._files_url)}
        elif "file_id" in event.get("annotation", ()):
            self._item_id = event["item_id"]
        elif is_its and event["type"].endswith(".done"):
            self._held.append(event)
        elif self._held and event["type"] == "response.output_item.done":
            yield from self._ending(event)
        else:
            yield event

    def _ending(self, event: Event) -> Iterator[Event]:
        (text_done, part_done), self._held, self._item_id = self._held, [], None
        item = _linked(event["item"], self._files_url, self._is_text)
        [part] = item["content"]
        place = {
            key: text_done[key] for key in ("item_id", "output_index", "content_index", "sequence_number")
        }
        if links := part["text"][len(text_done["text"]) :]:
            yield {"type": "response.output_text.delta", **place, "delta": links, "logprobs": []}
        for index, annotation in enumerate(part["annotations"]):
            if "file_id" in annotation:
                added = {"annotation_index": index, "annotation": annotation}
                yield {"type": "response.output_text.annotation.added", **place, **added}
        yield text_done | {"text": part["text"]}
        yield part_done | {"part": part}
        yield event | {"item": item}


def _is_text(response: Response) -> bool:
    """Nothing can follow JSON."""
    return bool(response["text"]["format"]["type"] == "text")


def _linked(item: Item, files_url: str, is_text: bool) -> Item:
    if not (files := cited_files(item)):
        return item
    [part] = item["content"]
    text, annotations = part["text"], [one for one in part["annotations"] if "file_id" not in one]
    for cited in files:
        url, name = f"{files_url}/{cited['file_id']}/content", _SPECIAL.sub(r"\\\g<0>", cited["filename"])
        link = f"[{name}]({url}#{item['id']})" if is_text else ""
        text += link and f"\n\n{link}"
        span = {"start_index": len(text) - len(link), "end_index": len(text)}
        source = {"url": url, "title": cited["filename"], "file_id": cited["file_id"]}
        annotations.append({"type": "url_citation", **source, **span})
    return item | {"content": [part | {"text": text, "annotations": annotations}]}
