import asyncio
from functools import partial

import pytest
import uvloop

from agenthost.runtime.timers import Timer

pytestmark = [pytest.mark.sqlite_only, pytest.mark.parametrize("run", [asyncio.run, uvloop.run])]


def test_a_timer_rings_whatever_became_of_the_others_of_its_length(run):
    async def ring():
        rung, last = [], asyncio.Event()
        asyncio.get_running_loop().set_exception_handler(lambda *_: rung.append("raised"))
        Timer(3600, partial(rung.append, "longer"))
        Timer(0.01, partial(rung.append, "cancelled")).cancel()
        Timer(0.01, lambda: 1 / 0)
        Timer(0.01, partial(rung.append, "kept"))
        Timer(0.01, lambda: Timer(0.01, last.set))
        await asyncio.wait_for(last.wait(), 60)
        last.clear()
        Timer(0.01, last.set)
        await asyncio.wait_for(last.wait(), 60)
        return rung

    assert run(ring()) == ["raised", "kept"]
