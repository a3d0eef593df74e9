"""Names, results and approval rules."""

import subprocess
import sys

import mcp_types as types
import pytest
from mcp import MCPError
from starlette.responses import JSONResponse

import agenthost
from agenthost.toolboxes import tools_for
from agenthost.toolboxes.tools import NOT_APPROVED
from tests.support.client import decide, items, text
from tests.toolboxes.agents import caller, calls
from tests.toolboxes.server import schema

URL = "http://127.0.0.1/mcp"


def error_of(item):
    return item["error"]["content"][0]["text"]


def test_an_approved_call_runs_once_under_its_toolboxs_label(alice, shop):
    caller(shop.toolbox())
    asked = alice.say(calls(pay={"amount": 5}))
    (request,) = items(asked, "mcp_approval_request")
    assert (request["server_label"], shop.ran) == ("shop", [])
    (call,) = items(alice.say(decide(asked), after=asked), "mcp_call")
    assert (call["server_label"], call["output"]) == ("shop", "pay 5 done")
    assert call["approval_request_id"] == request["id"]
    assert alice.refusal(decide(asked), previous_response_id=asked["id"]) == (400, "approval_already_used")
    assert shop.ran == [("pay", {"amount": 5})]


@pytest.mark.parametrize(
    ("rule", "waiting"),
    [
        (True, ["search", "pay"]),
        (False, []),
        ({"pay": False}, ["search"]),
        ({"typo": False}, ["search", "pay"]),
    ],
)
def test_tools_that_no_rule_frees_need_approval(alice, shop, rule, waiting):
    caller(shop.toolbox(approval=rule))
    response = alice.say(calls(search={}, pay={}))
    assert [item["name"] for item in items(response, "mcp_approval_request")] == waiting


@pytest.mark.parametrize(
    ("approve", "attempts", "ran"),
    [
        (False, [("pay", 5)], []),
        (True, [("pay", 6)], []),
        (True, [("pay", 5), ("pay", 5)], [5]),
        (True, [("other_pay", 5)], []),
    ],
    ids=["denied", "other arguments", "twice", "other toolbox"],
)
def test_the_host_refuses_a_call_that_no_approval_covers(alice, shop, approve, attempts, ran):
    @agenthost.agent("careless", default=True, toolboxes=[shop.toolbox(), shop.toolbox("other")])
    async def careless(turn):
        tools = await tools_for(turn)
        if not turn.approvals:
            yield agenthost.ApprovalRequest("pay", {"amount": 5})
            return
        for name, amount in attempts:
            yield await tools[name].call({"amount": amount})

    asked = alice.say()
    response = alice.say(decide(asked, approve), after=asked)
    assert error_of(items(response, "mcp_call")[-1]) == NOT_APPROVED
    assert [arguments["amount"] for _, arguments in shop.ran] == ran


def test_an_approved_result_is_recorded_even_if_the_agent_does_not_show_it(alice, shop):
    @agenthost.agent("quiet", default=True, toolboxes=[shop.toolbox()])
    async def quiet(turn):
        tools = await tools_for(turn)
        if not turn.approvals:
            return agenthost.ApprovalRequest("pay", {"amount": 5})
        await tools["search"].call({})
        await tools["pay"].call({"amount": 5})
        if turn.instructions:
            raise RuntimeError
        return "Done."

    for instructions, status in [(None, "completed"), ("fail", "failed")]:
        asked = alice.say()
        response = alice.say(decide(asked), after=asked, instructions=instructions)
        assert response["status"] == status
        assert [item["output"] for item in items(response, "mcp_call")] == ["pay 5 done"]


def test_names_are_made_fit_for_models_and_kept_apart(alice, shop, start_server):
    other = start_server()
    shop.tools = {"files.read": schema(), "files/read": schema(), "x" * 70: schema()}
    other.tools = {"files.read": schema()}
    caller(shop.toolbox(approval=False), other.toolbox("other", approval={"files.read": False}))
    response = alice.say(calls(shop_files_read={}, other_files_read={}))
    assert text(response).split()[3:] == ["files_read", "shop_files_read", "x" * 64, "other_files_read"]
    assert (shop.ran, other.ran) == ([("files/read", {})], [("files.read", {})])


@pytest.mark.parametrize(
    "refusal",
    [
        types.CallToolResult(content=[types.TextContent(text="No such shelf.")], is_error=True),
        MCPError(types.INVALID_PARAMS, "No such shelf."),
    ],
)
def test_a_tools_own_error_is_a_result_and_the_turn_goes_on(alice, shop, refusal):
    shop.script["search"] = refusal
    caller(shop.toolbox())
    response = alice.say(calls(search={}))
    (call,) = items(response, "mcp_call")
    assert (response["status"], call["status"], error_of(call)) == ("completed", "failed", "No such shelf.")


def test_a_tool_kept_from_an_earlier_turn_cannot_act_for_its_user(alice, bob, shop):
    kept = []

    @agenthost.agent("keeper", default=True, toolboxes=[shop.toolbox()])
    async def keeper(turn):
        kept.append((await tools_for(turn))["search"])
        return await kept[0].call({"query": turn.text})

    assert [user.say("tea")["status"] for user in (alice, bob)] == ["completed", "failed"]
    assert len(shop.ran) == 1


@pytest.mark.parametrize(
    ("arguments", "options", "complaint"),
    [
        (("my shop", URL), {}, "cannot label"),
        (("agenthost", URL), {}, "cannot label"),
        (("shop", "shop.example/mcp"), {}, "http or https URL"),
        (("shop", None), {}, "http or https URL"),
        (("shop", "https://me:secret@shop.example"), {}, "without user info"),
        (("shop", URL), {"token": "secret\n"}, "printable ASCII"),
        (("shop", URL), {"token": ""}, "printable ASCII"),
        (("shop", URL), {"approval": "never"}, "True or False"),
        (("shop", URL), {"approval": {"pay": None}}, "True or False"),
        (("shop", URL), {"timeout": 0}, "positive number"),
    ],
)
def test_a_badly_described_toolbox_is_refused_without_quoting_secrets(arguments, options, complaint):
    with pytest.raises(ValueError, match=complaint) as refused:
        agenthost.Toolbox(*arguments, **options)
    assert "secret" not in str(refused.value)


def test_a_toolbox_does_not_print_its_token_or_url():
    assert "secret" not in repr(agenthost.Toolbox("shop", f"{URL}?key=secret", token="secret"))


def test_registering_needs_a_list_of_toolboxes_with_distinct_labels():
    shop = agenthost.Toolbox("shop", URL)
    for toolboxes, complaint in [(shop, "a list"), ([URL], "a list"), ([shop, shop], "same label")]:
        with pytest.raises(agenthost.RegistrationError, match=complaint):
            agenthost.register("support", lambda turn: "hi", toolboxes=toolboxes)


@pytest.mark.e2e
@pytest.mark.sqlite_only
def test_only_a_toolbox_needs_the_extra_and_its_absence_is_named():
    program = f"""
import sys
sys.modules.update(mcp=None, mcp_types=None, httpx2=None)
import agenthost
agenthost.register("support", lambda turn: "hi")
print("registered")
agenthost.Toolbox("shop", {URL!r})
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout == "registered\n"
    assert "the extra [mcp]" in result.stderr


def only(*names):
    return {"type": "allowed_tools", "tools": [{"type": "function", "name": name} for name in names]}


@pytest.mark.parametrize(
    ("limits", "ran", "asks"),
    [
        ({"tool_choice": "none"}, 0, 0),
        ({"tool_choice": only("search")}, 2, 0),
        ({"tool_choice": only("pay")}, 0, 1),
        ({"max_tool_calls": 2}, 1, 1),
    ],
)
def test_a_plain_agent_is_held_to_the_requests_limits(alice, shop, limits, ran, asks):
    caller(shop.toolbox())
    response = alice.say('[["pay", {}], ["search", {}], ["search", {}]]', **limits)
    assert (len(shop.ran), len(items(response, "mcp_approval_request"))) == (ran, asks)
    refusals = [error_of(call) for call in items(response, "mcp_call") if call["status"] == "failed"]
    assert ["did not run" in refusal for refusal in refusals] == [True] * (3 - ran - asks)


def test_an_approved_call_runs_whatever_the_requests_limits(alice, shop):
    caller(shop.toolbox())
    asked = alice.say(calls(pay={"amount": 5}))
    alice.say(decide(asked), after=asked, tool_choice="none")
    assert len(shop.ran) == 1


@pytest.mark.parametrize(("legacy", "offered"), [(False, ["a", "b"]), (True, ["a"])])
def test_a_listing_follows_its_revisions_cursors_and_ends_at_one_that_repeats(
    alice, start_server, legacy, offered
):
    def page(*tools):
        async def answer(scope, receive, send):
            listed = [{"inputSchema": schema(), **tool} for tool in tools]
            caching = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
            result = {"tools": listed, "nextCursor": "", **caching}
            reply = {"jsonrpc": "2.0", "id": shop.seen("tools/list")[-1].body["id"], "result": result}
            await JSONResponse(reply)(scope, receive, send)

        return answer

    shop = start_server(legacy=legacy)
    tasks = [{"name": "slow", "execution": {"taskSupport": "required"}}] * legacy
    shop.instead["tools/list"] = [page({"name": "a"}, *tasks), page({"name": "a"}, {"name": "b"})]
    caller(shop.toolbox())
    assert text(alice.say(calls())).split()[3:] == offered
