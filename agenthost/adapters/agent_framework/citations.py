"""The sources that a model cites, placed in the text of the host's message."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from agent_framework import AgentResponse, AgentResponseUpdate, Content

from agenthost import Citation, File, Output, Usage


class Citations:
    """A service counts from the start of one part of its reply, and the host's message may join several."""

    def __init__(self) -> None:
        self._length, self._part_start, self._message_ended = 0, 0, True
        # Anthropic names a source before the text that it stands for.
        self._early: list[Citation] = []

    def among(self, outputs: list[Output], content: Content) -> list[Output]:
        """`outputs`, which `content` has led to, with the citations that are due before and after them."""
        event = getattr(content.raw_representation, "type", None)
        is_whole = content.merge_mode is None and bool(content.text)
        placed: list[Output] = []
        if content.type == "text" and (is_whole or event in ("text", "response.content_part.added")):
            placed += self._release()
            self._part_start = self._length
        for output in outputs:
            if isinstance(output, str):
                if self._message_ended:
                    self._length, self._part_start, self._message_ended = 0, 0, False
                self._length += len(output)
            elif not isinstance(output, Usage | File):
                placed += self._release() if not self._message_ended else ()
                self._message_ended = True
            placed.append(output)
        for annotation in content.annotations or () if content.type == "text" else ():
            # The url of a cited file is only its name.
            if annotation.get("url") and not annotation.get("file_id"):
                (self._early if event == "citations_delta" else placed).extend(self._citations(annotation))
        if content.type == "text" and (message := getattr(content.raw_representation, "message", None)):
            placed += (cited for source in _sources(message) for cited in self._citations(source))
        return placed if self._length else [one for one in placed if not isinstance(one, Citation)]

    def after(self, update: AgentResponseUpdate) -> list[Citation]:
        citations = self._release() if update.finish_reason else []
        if self._length and (chunk := _chunk_in(update.raw_representation)):
            citations += self.in_chunk(chunk)
        return citations

    def in_chunk(self, chunk: Any) -> list[Citation]:
        sources = (source for choice in chunk.choices for source in _sources(choice.delta))
        return [cited for source in sources for cited in self._citations(source)]

    def _citations(self, annotation: Mapping[str, Any]) -> list[Citation]:
        whole = Citation(str(annotation["url"]), str(annotation.get("title") or ""))
        in_source = annotation.get("annotated_regions_coordinate_space") == "source"
        regions = () if in_source else annotation.get("annotated_regions") or ()
        spans = [(region.get("start_index"), region.get("end_index")) for region in regions]
        return [
            replace(whole, start=self._part_start + start, end=self._part_start + end)
            for start, end in spans
            if isinstance(start, int) and isinstance(end, int)
        ] or [whole]

    def _release(self) -> list[Citation]:
        early, self._early = self._early, []
        return [replace(one, start=self._part_start, end=self._length) for one in early if self._length]


def of_last_message(response: AgentResponse[Any]) -> list[Citation]:
    """Also those that a stream from Chat Completions has left in its chunks."""
    follower, said = Citations(), (one for one in response.messages[-1].contents if one.type == "text")
    outputs = (output for one in said for output in follower.among([one.text or ""], one))
    if cited := [output for output in outputs if isinstance(output, Citation)]:
        return cited
    updates = response.raw_representation if isinstance(response.raw_representation, list) else ()
    chunks = list(filter(None, map(_chunk_in, updates)))
    return [found for one in chunks if one.id == chunks[-1].id for found in follower.in_chunk(one)]


def _chunk_in(chat_update: object) -> Any:
    chunk = getattr(chat_update, "raw_representation", None)
    return chunk if getattr(chunk, "object", "") == "chat.completion.chunk" else None


def _sources(message: object) -> Iterator[dict[str, Any]]:
    """The Chat Completions client leaves its citations in the service's own message or delta."""
    for annotation in getattr(message, "annotations", None) or ():
        source = dict(dict(annotation).get("url_citation") or {})
        if source.get("url"):
            yield source | {"annotated_regions": [source]}
