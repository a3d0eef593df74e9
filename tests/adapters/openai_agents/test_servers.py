"""The host connects and closes an agent's MCP servers."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from agents.mcp import MCPServerStreamableHttp

import agenthost
from agenthost.agents import lifetimes
from tests.adapters.openai_agents.building import agent
from tests.behaviour.steps import pauses, shown
from tests.support.model_replies import Call, Hold
from tests.toolboxes.conftest import shop, start_server  # noqa: F401

pytestmark = pytest.mark.sqlite_only
SEARCH = {"query": "tea"}


@pytest.fixture
def server(shop, api):  # noqa: F811
    class Counting(MCPServerStreamableHttp):
        connects = 0

        async def connect(self):
            self.connects += 1
            await super().connect()

    yield Counting({"url": shop.url}, require_approval={"pay": "always"})
    api.call(lifetimes.close_all())


def serve(built):
    agenthost.register("subject", built, default=True)


def searches(caller, model, *first):
    model.queue(*first, Call("search", SEARCH))
    return "search tea done" in str(shown(caller.say())["results"])


@pytest.mark.parametrize("built", [False, True])
def test_a_server_is_connected_once_or_for_each_built_agent(api, alice, model, server, built):
    def build():
        return agent(model, handoffs=[agent(model, "shop", mcp_servers=[server])])

    serve(build if built else build())

    assert [searches(alice, model, Call("transfer_to_shop")) for _ in range(2)] == [True, True]
    assert (server.connects, server.session is None) == (2 if built else 1, built)
    api.call(lifetimes.close_all())
    assert server.session is None


def test_the_server_of_an_agent_used_as_a_tool_is_connected(alice, model, server):
    serve(agent(model, tools=[agent(model, "shop", mcp_servers=[server]).as_tool("shop", "")]))

    assert searches(alice, model, Call("shop", {"input": "tea"}))


def test_a_turn_that_ends_does_not_close_a_server_under_another(api, alice, model, server):
    serve(lambda: agent(model, mcp_servers=[server]))
    holds = Hold(), Hold()
    model.queue([holds[0], "First."], [holds[1], Call("search", SEARCH)])
    with ThreadPoolExecutor() as pool:
        turns = []
        for caller, hold in zip((alice, api.user("bob")), holds, strict=True):
            turns.append(pool.submit(caller.say))
            assert hold.reached.wait(60)
        for turn, hold in zip(turns, holds, strict=True):
            hold.release.set()
            last = turn.result()

    assert ("search tea done" in str(shown(last)["results"]), server.connects, server.session) == (
        True,
        1,
        None,
    )


def test_a_server_that_the_author_connected_stays_so(api, alice, model, server):
    api.call(lifetimes.keep_open(server, "The author's server", lambda: server, 60))
    serve(lambda: agent(model, mcp_servers=[server]))

    assert searches(alice, model)
    assert (server.connects, server.session is None) == (1, False)


def test_a_servers_tools_keep_to_the_requests_limits(alice, model, server, shop):  # noqa: F811
    serve(agent(model, mcp_servers=[server]))
    model.queue([Call("search", SEARCH), Call("pay", {"amount": 5})])
    response = alice.say(tool_choice="none")

    assert (response["status"], shop.ran, pauses(response)) == ("completed", [], [])


def test_a_server_that_cannot_connect_is_tried_again(api, alice, model, server, monkeypatch):
    async def refuse():
        raise ConnectionError

    monkeypatch.setattr(lifetimes, "RETRY_SECONDS", 0)
    serve(agent(model, mcp_servers=[server]))
    with monkeypatch.context() as patch:
        patch.setattr(server, "connect", refuse)
        assert alice.post().status_code == 503

    assert searches(alice, model)
