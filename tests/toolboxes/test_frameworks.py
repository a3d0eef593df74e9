"""The same toolbox behaviour under each framework, with a scripted model."""

import mcp_types as types
import pytest
from starlette.responses import Response

import agenthost
from tests.support.client import decide, items, text
from tests.support.model_replies import Call, Fail
from tests.support.model_server import ModelServer
from tests.toolboxes.agents import FRAMEWORKS, langgraph
from tests.toolboxes.logins import Login, asks_by_error, asks_for_input, only_link
from tests.toolboxes.server import CALL_HEADER, LINK, listing_consent, schema


def script(request):
    """Makes the calls in "search:tea pay:5", and then repeats every result."""
    role, said = request.entries[-1]
    if role != "user" or ":" not in said:
        return "; ".join(request.results) or "Nothing."
    wanted = (word.split(":") for word in said.split())
    return [
        Call(name, {"amount": int(value)} if name == "pay" else {"query": value}) for name, value in wanted
    ]


@pytest.fixture(params=FRAMEWORKS)
def model(request, shop):
    with ModelServer(script) as server:
        agenthost.register("subject", request.param(server.url), default=True, toolboxes=[shop.toolbox()])
        yield server


def test_the_model_is_offered_the_tools_and_each_users_call_carries_their_id(api, shop, model):
    for name in ("alice", "bob"):
        response = api.user(name, headers={CALL_HEADER: f"for-{name}"}).say("search:tea")
        (call,) = items(response, "mcp_call")
        assert (call["server_label"], call["name"], call["output"]) == ("shop", "search", "search tea done")
        assert text(response) == "search tea done"
    assert [seen.call_id for seen in shop.seen("tools/call")] == ["for-alice", "for-bob"]
    offered = {
        tool["function"]["name"]: tool["function"]["parameters"] for tool in model.requests[0].body["tools"]
    }
    assert {name: given["properties"] for name, given in offered.items()} == {
        name: given["properties"] for name, given in shop.tools.items()
    }


def test_arguments_reach_the_tool_whatever_they_are_called(alice, shop, model):
    arguments = dict.fromkeys(["ctx", "config", "callbacks", "run_manager", "arguments", "from"], "x")
    shop.tools["search"] = schema(**dict.fromkeys(arguments, "string"))
    model.queue(Call("search", arguments))
    alice.say()
    assert shop.ran == [("search", arguments)]


def test_a_guarded_tool_waits_and_each_call_runs_once(alice, shop, model):
    asked = alice.say("search:tea pay:5 pay:7")
    assert [item["server_label"] for item in items(asked, "mcp_approval_request")] == ["shop", "shop"]
    assert "pay" not in dict(shop.ran)
    response = alice.say(decide(asked), after=asked)
    assert sorted(text(response).split("; ")) == ["pay 5 done", "pay 7 done", "search tea done"]
    assert len([item for item in items(response, "mcp_call") if "approval_request_id" in item]) == 2
    assert sorted(name for name, _ in shop.ran) == ["pay", "pay", "search"]


def test_a_denied_tool_does_not_run(alice, shop, model):
    asked = alice.say("pay:5")
    assert alice.say(decide(asked, False), after=asked)["status"] == "completed"
    assert shop.ran == []


@pytest.mark.parametrize(("what", "model_calls"), [("tools/list", 0), ("search", 1)])
def test_consent_reaches_the_user_and_not_the_model(alice, shop, model, what, model_calls):
    shop.consent[None, what] = LINK if model_calls else listing_consent(shop=LINK)
    response = alice.say("search:tea", conversation="c")
    assert response["status"] == "incomplete"
    assert [item.get("consent_link") for item in response["output"]] == [LINK]
    assert len(model.requests) == model_calls
    shop.consent.clear()
    assert text(alice.say("search:tea", conversation="c")) == "search tea done"
    assert model.requests[-1].heard == ["search:tea"]


def test_a_failed_turn_keeps_the_result_of_its_approved_call(alice, shop, model):
    asked = alice.say("pay:5")
    model.queue(Fail())
    assert alice.say(decide(asked), after=asked)["status"] == "failed"
    assert "pay 5 done" in text(alice.say("Well?", after=asked))
    assert len(shop.ran) == 1


@pytest.mark.parametrize("form", [asks_by_error, asks_for_input])
def test_an_approved_call_outlasts_a_refusal_and_a_consent_request_and_runs_once(alice, shop, model, form):
    shop.script["pay"] = form(login := Login())
    asked = alice.say("pay:5")
    shop.instead["tools/call"] = [Response(status_code=429)]
    assert alice.say(decide(asked), after=asked)["error"]["cause"] == "toolbox_unavailable"
    login.visit(only_link(alice.say(decide(asked), after=asked)))
    assert (shop.ran, len(model.requests)) == ([], 1)
    assert text(alice.say(decide(asked), after=asked)) == "pay 5 done"
    assert len(shop.ran) == 1


def test_the_model_is_told_of_a_tools_error(alice, shop, model):
    shop.script["search"] = types.CallToolResult(content=[types.TextContent(text="No shelf.")], is_error=True)
    response = alice.say("search:tea")
    assert "Error: No shelf." in text(response)
    assert [item["status"] for item in items(response, "mcp_call")] == ["failed"]


def test_the_model_gets_no_chance_to_repeat_a_call_without_a_result(alice, shop, model):
    shop.instead["tools/call"] = Response(status_code=504)
    assert alice.say("search:tea")["error"]["cause"] == "toolbox_call_failed"
    assert (len(model.requests), len(shop.seen("tools/call"))) == (1, 1)


def test_a_graph_runs_its_own_tools_beside_the_toolboxs_while_approvals_come_one_by_one(alice, shop):
    from agenthost.adapters.langgraph.interrupts import needs_approval

    notes = []

    def note(query: str) -> str:
        """Takes a note."""
        notes.append(query)
        return "noted"

    with ModelServer(script) as model:
        graph = langgraph(model.url, tools=[note], awrap_tool_call=needs_approval("note"))
        agenthost.register("subject", graph, default=True, toolboxes=[shop.toolbox()])
        response = alice.say("note:milk pay:5 search:tea")
        for decision in decide(response):
            response = alice.say([decision], after=response)
    assert text(response) == "noted; pay 5 done; search tea done"
    assert (notes, [name for name, _ in shop.ran]) == (["milk"], ["search", "pay"])
