"""Requests that a toolbox turns away, so that no tool can have run."""

import asyncio
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from starlette.responses import JSONResponse, Response

import agenthost
from agenthost.toolboxes import tools_for
from tests.support.client import decide, items, text
from tests.support.servers import wait_until
from tests.toolboxes.agents import caller, calls

SEARCH, PAY = calls(search={"query": "tea"}), calls(pay={"amount": 5})
USED = (400, "approval_already_used")
SSE = b"text/event-stream"
PAST = "Wed, 21 Oct 2015 07:28:00 GMT"


def rpc_error(status, code):
    return JSONResponse({"jsonrpc": "2.0", "id": None, "error": {"code": code, "message": "No."}}, status)


def payer(toolbox, meanwhile):
    """Runs `meanwhile` between the listing and the approved call."""

    @agenthost.agent("payer", default=True, toolboxes=[toolbox])
    async def run(turn):
        if not turn.approvals:
            return agenthost.ApprovalRequest("pay", {"amount": 5}, server_label="shop")
        tools = await tools_for(turn)
        await asyncio.to_thread(meanwhile)
        return await tools["pay"].reply({"amount": 5})


@pytest.mark.parametrize("legacy", [False, True], ids=["stateless", "with sessions"])
def test_a_call_that_is_turned_away_leaves_its_approval_pending(alice, start_server, legacy):
    shop = start_server(legacy=legacy)
    caller(shop.toolbox(token="secret"))
    asked = alice.say(PAY)
    bare = [Response(status_code=status) for status in (400, 401, 403, 404, 413, 429)]
    for refusal in [*bare, rpc_error(401, -32003), rpc_error(429, 429), rpc_error(400, -32600)]:
        shop.instead["tools/call"] = refusal
        assert alice.say(decide(asked), after=asked)["error"]["cause"] == "toolbox_unavailable"
    shop.instead.clear()
    assert alice.say(decide(asked), after=asked)["status"] == "completed"
    assert len(shop.ran) == 1


@pytest.mark.parametrize(("status", "code"), [(400, -32603), (500, -32050), (200, -32603)])
def test_a_servers_own_fault_uses_the_approval_up(alice, shop, status, code):
    caller(shop.toolbox())
    asked = alice.say(PAY)
    shop.instead["tools/call"] = rpc_error(status, code)
    assert alice.say(decide(asked), after=asked)["error"]["cause"] == "toolbox_call_failed"
    assert alice.refusal(decide(asked), previous_response_id=asked["id"]) == USED


def test_a_call_that_cannot_connect_leaves_its_approval_pending(alice, shop):
    payer(shop.toolbox(), shop.stop)
    asked = alice.say()
    for _ in range(2):
        assert alice.say(decide(asked), after=asked)["error"]["cause"] == "toolbox_unavailable"


def test_one_calls_refusal_says_nothing_about_another_that_is_under_way(alice, shop, settings):
    settings.AGENTHOST_RETRY_SECONDS = 0  # Or the same body would get the first failure again.
    refused = threading.Event()

    async def cut_off(scope, receive, send):
        await send({"type": "http.response.start", "status": 200, "headers": [(b"content-type", SSE)]})
        await asyncio.to_thread(refused.wait, 30)
        await send({"type": "http.response.body"})

    caller(shop.toolbox())
    asked = alice.say('[["pay", {"amount": 5}], ["pay", {"amount": 7}]]')
    shop.instead["tools/call"] = [cut_off, Response(status_code=429)]
    with ThreadPoolExecutor() as pool:
        failed = pool.submit(alice.say, decide(asked), after=asked)
        wait_until(lambda: len(shop.seen("tools/call")) == 2)
        refused.set()
    assert failed.result()["error"]["cause"] == "toolbox_call_failed"
    alice.say(decide(asked), after=asked)
    assert shop.ran == [("pay", shop.seen("tools/call")[1].body["params"]["arguments"])]


def test_a_lost_session_is_opened_again(alice, start_server):
    shop = start_server(legacy=True)
    payer(shop.toolbox(), shop.forget_sessions)
    asked = alice.say()
    assert text(alice.say(decide(asked), after=asked)) == "pay 5 done"
    assert len({seen.headers["mcp-session-id"] for seen in shop.seen("tools/call")}) == 2
    assert not any("mcp-session-id" in seen.headers for seen in shop.seen("initialize"))
    assert len(shop.ran) == 1


def test_a_listing_starts_over_when_its_session_is_lost(alice, start_server):
    shop = start_server(legacy=True)
    shop.instead["tools/list"] = [None, Response(status_code=404)]
    caller(shop.toolbox())
    assert text(alice.say(SEARCH)) == "Turn 1 had search pay"
    assert len(shop.seen("initialize")) == 2


@pytest.mark.parametrize("method", ["initialize", "tools/list", "tools/call"])
def test_a_short_retry_after_is_waited_for_once(alice, start_server, method):
    shop = start_server(legacy=True)
    caller(shop.toolbox())
    busy = [Response(status_code=429, headers={"retry-after": when}) for when in ("0", PAST)]
    shop.instead[method] = busy[1:]
    assert items(alice.say(SEARCH), "mcp_call")
    shop.instead[method] = busy
    assert alice.say(SEARCH)["error"]["cause"] == "toolbox_unavailable"
    assert len(shop.ran) == 1


def test_a_long_retry_after_is_passed_to_the_client(alice, shop):
    shop.instead["tools/call"] = Response(status_code=429, headers={"retry-after": "120"})
    caller(shop.toolbox())
    assert alice.say(SEARCH)["error"]["message"] == "The toolbox 'shop' is unavailable. Try again in 120 s."
    assert len(shop.seen("tools/call")) == 1


def test_a_refused_token_is_replaced_if_the_provider_has_another(alice, shop):
    numbers = itertools.count()
    shop.instead["tools/call"] = [Response(status_code=401)]
    caller(shop.toolbox(token=lambda: f"t{next(numbers)}"))
    assert alice.say(SEARCH)["status"] == "completed"
    assert [seen.headers["authorization"] for seen in shop.seen("tools/call")] == ["Bearer t1", "Bearer t2"]
