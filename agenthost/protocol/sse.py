"""Events as server-sent events."""

from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing

from agenthost.protocol.events import Batches, Event
from agenthost.protocol.wire import encode, on_one_line

DONE = b"data: [DONE]\n\n"
KEEP_ALIVE = b": keep-alive\n\n"
LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


def frames(events: Iterable[Event]) -> bytes:
    lines = [b"event: %b\ndata: %b\n\n" % (event["type"].encode(), encode(event)) for event in events]
    return on_one_line(b"".join(lines))


async def stream(batches: Batches) -> AsyncGenerator[bytes, None]:
    """One chunk for each batch. A stream that breaks off with an error gets no DONE."""
    last = ""
    async with aclosing(batches):
        async for batch in batches:
            last = batch[-1]["type"] if batch else last
            yield _chunk(batch, ends=last in LAST_EVENTS)
    if last not in (*LAST_EVENTS, "error"):
        yield DONE


def _chunk(batch: list[Event], *, ends: bool) -> bytes:
    chunk = frames(batch) + (DONE if ends else b"") if batch else KEEP_ALIVE
    batch.clear()  # An idle stream must not keep its last events in memory.
    return chunk
