import asyncio
import os
import time
from statistics import median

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
    """Waits until as many turns as the message says are open at once, then says five pieces a second."""
    said = pieces(0)
    yield next(said)
    arrived.append(turn.response_id)
    if len(arrived) == int(turn.text):
        all_open.set()
    await all_open.wait()
    for number, piece in enumerate(said):
        if number % 5 == 0:
            await asyncio.sleep(1)
        yield piece


@agenthost.agent("saver")
async def saver(turn):
    """Saves as many checkpoints as the message says, and replies with a save's median seconds."""
    state, seconds = await turn.checkpoints.latest() or [os.urandom(40).hex() for _ in range(100)], []
    for _ in range(int(turn.text)):
        state = [*state[1:], os.urandom(40).hex()]
        started = time.perf_counter()
        await turn.checkpoints.save(state)
        seconds.append(time.perf_counter() - started)
    yield str(median(seconds))
