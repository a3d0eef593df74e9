import asyncio

import agenthost
from tests.mounting.shop.models import Member


@agenthost.agent("counter", default=True)
async def counter(turn):
    yield f"{await Member.objects.acount()} member, {len(turn.history)} items"


loops = set()


@agenthost.agent("loops")
async def count_loops(turn):
    """A model's client would break on the second."""
    loops.add(asyncio.get_running_loop())
    yield f"{len(loops)} loop for {(await Member.objects.aget(pk=turn.user_id)).email}"
