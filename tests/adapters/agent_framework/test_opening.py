"""The host enters and closes agents, and leaves open what others still use."""

import pytest
from agent_framework import Agent, MCPStreamableHTTPTool

import agenthost
from agenthost.agents import lifetimes
from tests.adapters.agent_framework.building import Wrapper, agent, chain, serve
from tests.behaviour.steps import shown
from tests.support.model_replies import Call
from tests.toolboxes.server import McpServer

pytestmark = pytest.mark.sqlite_only


@pytest.fixture
def shop(api):
    server = McpServer()
    yield server
    api.call(lifetimes.close_all())
    server.stop()


def connection(shop, **settings):
    return MCPStreamableHTTPTool("shop", shop.url, load_prompts=False, **settings)


def searches(caller, model):
    model.queue(Call("search", {"query": "tea"}))
    return "tea" in shown(caller.say())["results"][0]


@pytest.mark.parametrize("wrap", [lambda one: one, Wrapper])
def test_what_a_function_builds_is_closed_and_the_client_that_it_shares_is_not(alice, model, shop, wrap):
    client, tools = agent(model).client, []

    def build():
        tools.append(connection(shop))
        return wrap(Agent(client, tools=tools[-1]))

    serve(build)
    for _ in range(2):
        assert searches(alice, model)
        assert not any(tool.is_connected for tool in tools)


def test_a_client_is_closed_only_if_its_turn_built_it(alice, model):
    spare, built = [agent(model) for _ in range(4)], []
    serve(lambda: Agent(spare[len(model.requests) // 2].client))
    assert [alice.say()["status"] for _ in range(4)] == ["completed"] * 4

    serve(lambda: built.append(agent(model)) or built[-1])
    alice.say()
    assert built[-1].client.client.is_closed()


def test_a_tool_that_turns_share_is_connected_once(api, alice, model, shop):
    shared = connection(shop)
    serve(lambda: Agent(agent(model).client, tools=shared))

    assert searches(alice, model) and searches(alice, model)
    assert len(shop.seen("server/discover")) == 1
    api.call(shared.close())


def test_a_registered_agent_is_entered_once_and_can_be_served_again(api, alice, model, shop):
    log = []

    class Stateful(Agent):
        async def __aenter__(self):
            log.append("entered")
            return await super().__aenter__()

    serve(Stateful(agent(model).client, tools=(tool := connection(shop))))
    for _ in range(2):
        assert searches(alice, model) and searches(alice, model)
        api.call(lifetimes.close_all())
        assert not tool.is_connected
    assert log == ["entered"] * 2


@pytest.mark.parametrize("entered", ["agent", "tool"])
def test_what_its_author_has_entered_stays_open(api, alice, model, shop, entered):
    subject = Agent(agent(model).client, tools=(tool := connection(shop)))
    theirs = subject if entered == "agent" else tool
    api.call(theirs.__aenter__())
    serve(subject)

    assert searches(alice, model)
    api.call(lifetimes.close_all())
    assert tool.is_connected
    api.call(theirs.close())


def test_a_tools_headers_may_depend_on_the_caller(api, alice, model, shop):
    tool = connection(shop, header_provider=lambda _: {"x-user": agenthost.current_turn().user_id})
    serve(Agent(agent(model).client, tools=tool))

    assert searches(alice, model)
    assert shop.seen("tools/call")[0].headers["x-user"] == "alice"
    api.call(lifetimes.close_all())
    assert not tool.is_connected


def test_an_agent_that_cannot_be_entered_is_not_served(alice, model):
    class Broken(Wrapper):
        async def __aenter__(self):
            raise ConnectionError

        async def __aexit__(self, *_):
            pass

    serve(Broken(agent(model)))
    assert (alice.post().status_code == 200, model.requests) == (False, [])


@pytest.mark.parametrize("built_anew", [False, True])
def test_a_workflows_agent_of_any_class_is_entered_and_closed(api, alice, model, built_anew):
    log = []

    class Remote(Wrapper):
        async def __aenter__(self):
            log.append("entered")

        async def __aexit__(self, *_):
            log.append("closed")

    def build():
        return chain(Remote(agent(model)))

    serve(build if built_anew else build())
    assert alice.say()["status"] == "completed"
    api.call(lifetimes.close_all())
    assert log == ["entered", "closed"]


def test_the_requests_limits_hold_for_mcp_tools(alice, model, shop):
    serve(Agent(agent(model).client, tools=connection(shop)))
    model.queue(Call("search", {"query": "tea"}))

    assert (alice.say(tool_choice="none")["status"], shop.ran) == ("completed", [])
