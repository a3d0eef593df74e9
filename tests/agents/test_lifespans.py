"""What agents share is opened before their first turn, and closed as the host stops."""

import asyncio
from contextlib import asynccontextmanager

import httpx
import pytest

import agenthost
from agenthost.agents import lifetimes
from agenthost.testing import Host
from tests.support.client import text

pytestmark = pytest.mark.sqlite_only


class Connected(agenthost.Adapter):
    def __init__(self, log, connect=None):
        self.log, self.connect = log, connect

    @asynccontextmanager
    async def opened(self):
        if self.connect:
            await self.connect()
        self.log.append("open")
        try:
            yield
        finally:
            self.log.append("close")

    async def run(self, turn):
        self.log.append("turn")
        if turn.text == "fail":
            raise ValueError
        yield "done"


def check(api, name):
    reply = httpx.get(f"{api.url}/readiness")
    return reply.status_code, reply.json()["checks"].get(name)


@pytest.mark.parametrize("wrap", [lambda function: function, asynccontextmanager])
def test_a_lifespan_surrounds_the_agents_and_all_of_their_turns(wrap):
    log = []

    @agenthost.lifespan
    @wrap
    async def pool():
        log.append("pool")
        yield
        log.append("no pool")

    agenthost.register("a", Connected(log), default=True)
    with Host() as host:
        host.user("alice").send("One").send("Two")

    assert log == ["pool", "open", "turn", "turn", "close", "no pool"]


def test_a_built_agent_is_closed_after_each_turn_however_it_ends(alice):
    log = []
    agenthost.register("a", lambda: Connected(log), default=True)

    assert [alice.say(words)["status"] for words in ("fail", "work")] == ["failed", "completed"]
    assert log == ["open", "turn", "close"] * 2


def test_an_agent_that_cannot_be_opened_is_not_ready_until_it_can(api, alice, monkeypatch):
    monkeypatch.setattr(lifetimes, "RETRY_SECONDS", 0)
    down = [True]

    async def connect():
        if down:
            raise ConnectionError("a private detail")

    agenthost.register("a", Connected([], connect), default=True)

    assert alice.refusal() == (503, "agent_not_ready")
    status, resources = check(api, "resources")
    assert status == 503
    assert "ConnectionError" in str(resources) and "private" not in str(resources)
    down.clear()
    assert text(alice.say()) == "done"


def test_an_agent_that_hangs_while_opening_holds_up_no_other(api, alice):
    agenthost.register("stuck", Connected([], asyncio.Event().wait))
    agenthost.register("fine", lambda turn: "fine")

    assert text(alice.wait(alice.say(model="fine", background=True))) == "fine"
    status, resources = check(api, "resources")
    assert (status, "stuck is still being opened" in str(resources)) == (200, True)


def test_only_an_async_generator_is_a_lifespan():
    with pytest.raises(agenthost.RegistrationError, match="yields once"):
        agenthost.lifespan(lambda: None)
