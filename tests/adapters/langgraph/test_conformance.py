"""LangGraph's own suite for savers, run on the checkpoints of real turns."""

import asyncio

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.conformance import checkpointer_test, validate

import agenthost
from agenthost.adapters.langgraph.saver import Saver
from agenthost.adapters.langgraph.serde import StrictSerializer
from checkpoints_app.models import Checkpoint
from tests.support.database import rows


def in_a_new_turn(method):
    async def call(self, *arguments, **named):
        return await self.turn(lambda saver: getattr(saver, method)(*arguments, **named))

    return call


class TurnByTurn(BaseCheckpointSaver):
    """Makes each call in a turn of its own, so all that one call knows of another came from the database."""

    def __init__(self, user):
        self.last, self.turns = user, 0

    async def turn(self, work):
        self.work, self.turns = work, self.turns + 1
        self.last = await asyncio.to_thread(self.last.send, "next")
        return self.result

    async def agent(self, turn):
        saver = await Saver.open(turn.checkpoints, StrictSerializer())
        self.result = await self.work(saver)
        await saver.save()

    async def alist(self, *arguments, **named):
        async def collect(saver):
            return [found async for found in saver.alist(*arguments, **named)]

        for found in await self.turn(collect):
            yield found

    aput = in_a_new_turn("aput")
    aput_writes = in_a_new_turn("aput_writes")
    aget_tuple = in_a_new_turn("aget_tuple")
    adelete_thread = in_a_new_turn("adelete_thread")
    adelete_for_runs = in_a_new_turn("adelete_for_runs")
    acopy_thread = in_a_new_turn("acopy_thread")
    aprune = in_a_new_turn("aprune")


async def test_all_81_conformance_tests_pass(ann):
    saver = TurnByTurn(ann)
    agenthost.register("saver", saver.agent, default=True)

    @checkpointer_test(name="agenthost")
    async def in_a_new_session():
        saver.last = ann
        yield saver

    results = (await validate(in_a_new_session)).results.values()

    assert [failure for result in results for failure in result.failures] == []
    assert sum(result.tests_skipped for result in results) == 0
    assert sum(result.tests_passed for result in results) == 81
    assert len(await asyncio.to_thread(rows, Checkpoint)) == saver.turns
