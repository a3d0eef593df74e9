import agenthost
from tests.mounting.shop.models import Member


@agenthost.agent("counter", default=True)
async def counter(turn):
    yield f"{await Member.objects.acount()} member, {len(turn.history)} items"
