"""An adapter's last checkpoint is stored by the turn's commit."""

import json
import os

import agenthost
from tests.support.client import text


def test_a_checkpoint_after_the_last_one_can_be_read_by_the_next_turn(alice):
    filler = os.urandom(2000).hex()

    @agenthost.agent("saver", default=True)
    async def run(turn):
        before = await turn.checkpoints.latest() or [0]
        for step in (1, 2, 3):
            await turn.checkpoints.save_last("json", json.dumps([before[0] + step, filler]).encode())
        yield str(before[0])

    first = alice.say()
    assert text(alice.say(after=alice.say(after=first))) == "6"
