"""A turn's events as the server-sent chunks of a chat completion."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from typing import Any

from agenthost.protocol.chat import completion
from agenthost.protocol.chat.completion import BREAK, REPLACED
from agenthost.protocol.chat.request import ChatRequest
from agenthost.protocol.events import Batches, Event
from agenthost.protocol.response import Response
from agenthost.protocol.sse import DONE, KEEP_ALIVE, LAST_EVENTS
from agenthost.protocol.wire import encode, on_one_line

Chunk = dict[str, Any]


class ChunkWriter:
    """Text and reasoning are sent as they come. The rest waits for the commit, which settles it."""

    def __init__(self, request: ChatRequest) -> None:
        self._limit_name, self._ignored = request.limit_name, request.ignored
        self._include_usage = request.include_usage
        # True while text waits for the end. JSON always does, since no correction could follow it.
        self._holding = request.wanted.echo.get("text", {}).get("format", {}).get("type", "text") != "text"
        self._heading: Chunk = {}
        self._sent = bytearray()
        # The latest message, where it starts in `_sent`, and the latest reasoning item.
        self._message_id, self._message_start, self._reasoning_id = "", 0, ""
        self._error: dict[str, Any] | None = None
        self._ended = False

    async def stream(self, batches: Batches) -> AsyncGenerator[bytes, None]:
        """One write for each batch. A stream that ends in an error gets no DONE."""
        async with aclosing(batches):
            async for batch in batches:
                yield self._encoded(batch)
        if not self._ended:  # Merely closing would look like success.
            message = "The stream ended before its turn did."
            error = {"message": message, "type": "server_error", "param": None, "code": "interrupted"}
            yield _frame({"error": self._error or error})

    def _encoded(self, batch: list[Event]) -> bytes:
        chunks = [chunk for event in batch for chunk in self._chunks(event)]
        batch.clear()  # An idle stream must not keep its last events in memory.
        if not chunks:
            return KEEP_ALIVE
        return b"".join(map(_frame, chunks)) + (DONE if self._ended and "error" not in chunks[-1] else b"")

    def _chunks(self, event: Event) -> Iterator[Chunk]:
        if not self._heading and "response" in event:
            self._heading = completion.heading(event["response"], "chat.completion.chunk")
            self._heading |= {"usage": None} if self._include_usage else {}
            ignored = completion.ignored_parameters(event["response"], self._limit_name, self._ignored)
            yield self._chunk({"role": "assistant", "content": ""}) | ignored
        match event["type"]:
            case "response.output_text.delta" if not self._holding:
                yield self._text(event["item_id"], event["delta"])
            case "response.output_text.done" if not self._holding:
                sent = self._sent[self._message_start :] if event["item_id"] == self._message_id else None
                self._holding = sent != event["text"].encode()
            case "response.reasoning_summary_text.delta":
                gap = BREAK if self._reasoning_id not in ("", event["item_id"]) else ""
                self._reasoning_id = event["item_id"]
                yield self._chunk({"reasoning_content": gap + event["delta"]})
            case "error":
                self._error = event["error"]
            case kind if kind in LAST_EVENTS:
                self._ended = True
                yield from self._ending(event["response"])

    def _text(self, item_id: str, text: str) -> Chunk:
        if item_id != self._message_id:
            gap = BREAK if self._sent else ""
            self._message_id, self._message_start, text = item_id, len(self._sent) + len(gap), gap + text
        self._sent += text.encode()
        return self._chunk({"content": text})

    def _ending(self, response: Response) -> Iterator[Chunk]:
        if error := completion.failure(response, self._limit_name):
            yield error.body()
            return
        if not self._reasoning_id and (reasoning := completion.reasoning(response)):
            yield self._chunk({"reasoning_content": reasoning})
        sent, (text, annotations) = self._sent.decode(), completion.content(response)
        if not text.startswith(sent):
            before = BREAK.join((sent, REPLACED, ""))
            text, annotations = before + text, completion.content(response, len(before))[1]
        if rest := text[len(sent) :]:
            yield self._chunk({"content": rest})
        if annotations:  # All in one, since the openai SDK cannot add to a list that has no indexes.
            yield self._chunk({"annotations": annotations})
        for index, call in enumerate(completion.tool_calls(response)):
            yield self._chunk({"tool_calls": [{"index": index, **call}]})
        yield self._chunk({}, completion.finish_reason(response))
        if self._include_usage:
            yield {**self._heading, "choices": [], "usage": completion.usage(response)}

    def _chunk(self, delta: dict[str, Any], finish_reason: str | None = None) -> Chunk:
        return {**self._heading, "choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def _frame(chunk: Chunk) -> bytes:
    return b"data: %b\n\n" % on_one_line(encode(chunk))
