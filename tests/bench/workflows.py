"""What a turn of a two-agent workflow costs, hosted and run directly, early and late in a chat."""

import asyncio
import time
from statistics import median

from agent_framework import (
    Agent,
    BaseChatClient,
    ChatMiddlewareLayer,
    ChatResponse,
    ChatResponseUpdate,
    Content,
    FunctionInvocationLayer,
    ResponseStream,
)
from agent_framework.orchestrations import SequentialBuilder

import agenthost
from agenthost.testing import Host
from tests.bench import report
from tests.bench.report import goal

EARLY, LATE, ROUNDS = 15, 150, 9


class Instant(FunctionInvocationLayer, ChatMiddlewareLayer, BaseChatClient):
    """A model that costs nothing, so that the rest shows."""

    def _inner_get_response(self, **_):
        async def updates():
            yield ChatResponseUpdate(role="assistant", contents=[Content.from_text("A reply. " * 20)])

        return ResponseStream(updates(), finalizer=ChatResponse.from_updates)


def build():
    agents = [Agent(Instant(), name=name) for name in ("writer", "editor")]
    return SequentialBuilder(participants=agents).build()


def costs(turn):
    """The median CPU time, in ms, of the turns from EARLY on and of those from LATE on."""
    times = []
    for number in range(LATE + ROUNDS):
        start = time.process_time()
        turn(f"Message {number}.")
        times.append(1000 * (time.process_time() - start))
    return [median(times[first : first + ROUNDS]) for first in (EARLY, LATE)]


def late_turns():
    workflow = build()
    with asyncio.Runner() as loop:
        direct = costs(lambda said: loop.run(workflow.run(said, stream=True).get_final_response()))
    agenthost.register("pair", build(), default=True)
    with Host() as host:
        user = host.user("alice")
        hosted = costs(lambda said: user.send(said, conversation="c"))
    for turn, its, own in zip((EARLY, LATE), hosted, direct, strict=True):
        print(f"  turn {turn}: hosted {its:.0f} ms, direct {own:.0f} ms")
    goal("a late turn's CPU time over a direct run's", hosted[1] / direct[1], most=3)


if __name__ == "__main__":
    report.run(late_turns)
