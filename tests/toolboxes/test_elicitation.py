"""MCP's own ways to ask the user for something."""

import mcp_types as types
import pytest
from mcp import MCPError
from starlette.responses import Response

from tests.support.client import decide, items
from tests.toolboxes.agents import caller, calls
from tests.toolboxes.logins import Login, asks_by_error, asks_for_input, only_link
from tests.toolboxes.server import LINK

SEARCH, PAY = calls(search={"query": "tea"}), calls(pay={"amount": 5})


@pytest.mark.parametrize(("form", "legacy"), [(asks_by_error, True), (asks_for_input, False)])
def test_a_user_approves_consents_and_asks_again_and_the_tool_runs_once(alice, start_server, form, legacy):
    shop = start_server(legacy=legacy)
    shop.script["pay"] = form(login := Login())
    caller(shop.toolbox())
    approval = decide(alice.say(PAY, conversation="c"))
    only_link(alice.say(approval, conversation="c"))
    # Asking again is no consent.
    login.visit(only_link(alice.stream(approval, conversation="c")[-1]["response"]))
    assert shop.ran == []
    (call,) = items(alice.say(approval, conversation="c"), "mcp_call")
    assert (call["output"], call["approval_request_id"]) == ("pay 5 done", approval[0]["approval_request_id"])
    assert alice.refusal(approval, conversation="c") == (400, "approval_already_used")
    assert shop.ran == [("pay", {"amount": 5})]


def test_a_servers_state_goes_back_only_with_the_same_users_same_call(alice, bob, shop):
    shop.script["search"] = asks_for_input(login := Login())
    caller(shop.toolbox())
    login.visit(only_link(alice.say(SEARCH)))
    only_link(bob.say(SEARCH))
    only_link(alice.say(calls(search={"query": "coffee"})))
    shop.instead["tools/call"] = [Response(status_code=429)]
    assert [alice.say(SEARCH)["status"] for _ in range(2)] == ["failed", "completed"]
    assert len(shop.ran) == 1


def test_a_state_that_has_expired_gives_a_new_link(alice, shop):
    shop.script["search"] = asks_for_input(login := Login())
    caller(shop.toolbox())
    only_link(alice.say(SEARCH))
    login.links[0] = "expired"
    assert only_link(alice.say(SEARCH)) == login.links[1]


@pytest.mark.parametrize(
    "data", [None, {"elicitations": []}, {"elicitations": [{"url": "http://a.example"}]}]
)
def test_an_elicitation_without_a_safe_link_fails_the_turn_and_spares_the_approval(alice, shop, data):
    caller(shop.toolbox())
    asked = alice.say(PAY)
    shop.script["pay"] = MCPError(types.URL_ELICITATION_REQUIRED, "Sign in.", data)
    response = alice.say(decide(asked), after=asked)
    assert (response["error"]["cause"], response["output"]) == ("toolbox_unavailable", [])
    shop.script.clear()
    assert alice.say(decide(asked), after=asked)["status"] == "completed"


def test_a_tool_that_asks_while_it_runs_shows_its_link_and_is_not_run_again(alice, start_server):
    async def ask(context, params):
        answer = await context.session.elicit_url(
            "Sign in.", LINK, "1", related_request_id=context.request_id
        )
        return types.CallToolResult(content=[types.TextContent(text=answer.action)])

    shop = start_server(legacy=True)
    shop.script["pay"] = ask
    caller(shop.toolbox())
    asked = alice.say(PAY)
    response = alice.say(decide(asked), after=asked)
    assert (only_link(response), items(response, "mcp_call")[0]["output"]) == (LINK, "cancel")
    assert alice.refusal(decide(asked), previous_response_id=asked["id"]) == (400, "approval_already_used")


def test_a_request_for_a_form_becomes_the_tools_error(alice, shop):
    async def ask(context, params):
        form = types.ElicitRequestFormParams(
            message="?", requested_schema={"type": "object", "properties": {}}
        )
        return types.InputRequiredResult(input_requests={"who": types.ElicitRequest(params=form)})

    shop.script["search"] = ask
    caller(shop.toolbox())
    assert "asked for a form" in str(items(alice.say(SEARCH), "mcp_call")[0]["error"])


@pytest.mark.parametrize("refused", [False, True])
def test_a_call_that_takes_rounds_is_followed_and_a_refusal_midway_leaves_doubt(alice, shop, refused):
    async def work(context, params):
        return None if params.request_state == "half" else types.InputRequiredResult(request_state="half")

    shop.script["search"] = work
    shop.instead["tools/call"] = [None, Response(status_code=429, headers={"retry-after": "0"})] * refused
    caller(shop.toolbox())
    error = alice.say(SEARCH)["error"]
    assert (error and error["cause"], len(shop.ran)) == (("toolbox_call_failed", 0) if refused else (None, 1))
