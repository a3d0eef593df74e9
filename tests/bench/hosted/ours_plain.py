import asyncio

import agenthost
from tests.bench.hosted.script import pieces

arrived = []
all_open = asyncio.Event()


@agenthost.agent("scripted")
async def scripted(turn):
    for piece in pieces(len(turn.history)):
        yield piece


@agenthost.agent("slow")
async def slow(turn):
    """Waits until as many turns as the message says are open at once, then says a piece each second."""
    first, *rest = pieces(0)
    yield first
    arrived.append(turn.response_id)
    if len(arrived) == int(turn.text):
        all_open.set()
    await all_open.wait()
    for start in range(0, len(rest), 5):
        await asyncio.sleep(1)
        for piece in rest[start : start + 5]:
            yield piece
