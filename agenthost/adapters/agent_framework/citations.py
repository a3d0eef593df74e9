"""The sources that a model cites, placed in the text of the host's message."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from agent_framework import AgentResponseUpdate, Content

from agenthost import Citation, Output, Usage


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
            elif not isinstance(output, Usage):
                placed += self._release() if not self._message_ended else ()
                self._message_ended = True
            placed.append(output)
        for annotation in content.annotations or () if content.type == "text" else ():
            # The url of a cited file is only its name.
            if annotation.get("url") and not annotation.get("file_id"):
                (self._early if event == "citations_delta" else placed).extend(self._citations(annotation))
        return placed if self._length else [one for one in placed if not isinstance(one, Citation)]

    def after(self, update: AgentResponseUpdate) -> list[Citation]:
        citations = self._release() if update.finish_reason else []
        # The Chat Completions client leaves its citations in the chunk.
        chunk = getattr(update.raw_representation, "raw_representation", None)
        for choice in (
            chunk.choices if chunk and getattr(chunk, "object", "") == "chat.completion.chunk" else ()
        ):
            for annotation in getattr(choice.delta, "annotations", None) or ():
                source = annotation.get("url_citation") if isinstance(annotation, dict) else None
                if source and source.get("url") and self._length:
                    citations += self._citations(source | {"annotated_regions": [source]})
        return citations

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
