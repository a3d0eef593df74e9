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

EARLY, LATE, ROUNDS = 15, 150, 15


class Instant(FunctionInvocationLayer, ChatMiddlewareLayer, BaseChatClient):
    """A model that costs nothing, so that the rest shows."""

    def _inner_get_response(self, **_):
        async def updates():
            yield ChatResponseUpdate(role="assistant", contents=[Content.from_text("A reply. " * 20)])

        return ResponseStream(updates(), finalizer=ChatResponse.from_updates)


def build():
    agents = [Agent(Instant(), name=name) for name in ("writer", "editor")]
    return SequentialBuilder(participants=agents).build()


def milliseconds(work, *arguments, **keywords):
    start = time.process_time()
    work(*arguments, **keywords)
    return 1000 * (time.process_time() - start)


def late_turns():
    """The two take turns, so that a drift in the machine's speed reaches both."""
    agenthost.register("pair", build(), default=True)
    workflow, hosted, direct = build(), [], []
    with Host() as host, asyncio.Runner() as loop:
        user = host.user("alice")
        for said in map("Message {}.".format, range(LATE + ROUNDS)):
            hosted.append(milliseconds(user.send, said, conversation="c"))
            direct.append(milliseconds(loop.run, workflow.run(said, stream=True).get_final_response()))
    for first in (EARLY, LATE):
        its, own = (median(times[first : first + ROUNDS]) for times in (hosted, direct))
        print(
            f"  median CPU time of {ROUNDS} turns from {first} on: hosted {its:.0f} ms, direct {own:.0f} ms"
        )
    goal("a late turn's CPU time over a direct run's", its / own, most=3)


if __name__ == "__main__":
    report.run(late_turns)
