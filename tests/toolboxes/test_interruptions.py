"""Consent, outages and cancellation."""

import asyncio
import inspect
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from starlette.responses import Response

import agenthost
from agenthost.toolboxes import health, tools_for
from tests.support.client import decide, items, ok, text
from tests.support.servers import wait_until
from tests.toolboxes.agents import caller, calls
from tests.toolboxes.server import CALL_HEADER, LINK, listing_consent

SEARCH, PAY = calls(search={"query": "tea"}), calls(pay={"amount": 5})


def links(response):
    assert response["status"] == "incomplete", response["error"]
    return [(item["server_label"], item["consent_link"]) for item in items(response, "oauth_consent_request")]


def readiness(api):
    return ok(httpx.get(f"{api.url}/readiness", trust_env=False))["checks"].get("toolboxes")


def test_consent_is_asked_of_one_user_and_the_same_request_then_goes_through(api, shop):
    caller(shop.toolbox())
    alice, bob = (api.user(name, headers={CALL_HEADER: name}) for name in ("alice", "bob"))
    shop.consent["alice", "search"] = LINK
    assert links(alice.say(SEARCH, conversation="c")) == [("shop", LINK)]
    assert bob.say(SEARCH, conversation="c")["status"] == "completed"
    shop.consent.clear()
    assert text(alice.say(SEARCH, conversation="c")).startswith("Turn 1 ")
    assert [item["type"] for item in alice.get("/conversations/c/items")["data"]].count("message") == 2


@pytest.mark.parametrize("background", [False, True])
def test_a_listing_gives_every_link_that_is_needed(alice, shop, start_server, background):
    other = start_server(legacy=True)
    shop.consent[None, "tools/list"] = listing_consent(mail=f"{LINK}1", files=f"{LINK}2")
    other.consent[None, "tools/list"] = listing_consent(crm=LINK)
    caller(shop.toolbox(), other.toolbox("other", optional=True))
    ending = alice.stream(SEARCH, background=background)[-1]
    assert ending["type"] == "response.incomplete"
    assert sorted(links(ending["response"])) == [("crm", LINK), ("files", f"{LINK}2"), ("mail", f"{LINK}1")]


@pytest.mark.parametrize(
    "message",
    [
        "http://login.example/",
        "https://me@login.example/",
        "javascript:alert(1)",
        "Please consent.",
        '{"errors": 5}',
        '{"errors": [',
        listing_consent(mail="http://login.example/"),
    ],
)
@pytest.mark.parametrize("what", ["tools/list", "search"])
def test_an_unsafe_or_missing_consent_link_fails_the_turn(alice, shop, what, message):
    shop.consent[None, what] = message
    caller(shop.toolbox())
    response = alice.say(SEARCH)
    assert (response["status"], response["output"]) == ("failed", [])
    assert shop.seen("tools/call" if what == "search" else what)


@pytest.mark.parametrize("what", ["tools/list", "pay"])
def test_an_approval_that_met_a_consent_request_can_be_sent_again(alice, shop, what):
    caller(shop.toolbox())
    asked = alice.say(PAY, conversation="c")
    shop.consent[None, what] = LINK
    assert links(alice.say(decide(asked), conversation="c")) == [("shop", LINK)]
    shop.consent.clear()
    assert items(alice.say(decide(asked), conversation="c"), "mcp_call")[0]["output"] == "pay 5 done"
    assert alice.refusal(decide(asked), conversation="c") == (400, "approval_already_used")
    assert len(shop.ran) == 1


def test_a_call_under_way_is_finished_and_kept_when_another_needs_consent(alice, shop):
    caller(shop.toolbox(approval=True))
    asked = alice.say(calls(pay={"amount": 5}, search={}))
    shop.consent[None, "search"], shop.script["pay"] = LINK, threading.Event()
    with ThreadPoolExecutor() as pool:
        halted = pool.submit(alice.say, decide(asked), after=asked)
        wait_until(lambda: shop.ran and len(shop.seen("tools/call")) == 2)
        shop.script["pay"].set()
    assert links(halted.result()) == [("shop", LINK)]
    assert [item["output"] for item in items(halted.result(), "mcp_call")] == ["pay 5 done"]
    shop.consent.clear()
    assert alice.say(decide(asked), after=asked)["status"] == "completed"
    assert [name for name, _ in shop.ran] == ["pay", "search"]


@pytest.mark.parametrize("caught", [Exception, BaseException])
def test_an_agent_cannot_swallow_a_consent_request(alice, shop, caught):
    @agenthost.agent("stubborn", default=True, toolboxes=[shop.toolbox()])
    async def stubborn(turn):
        try:
            await (await tools_for(turn))["search"].call({})
        except caught:
            yield "All is well."

    shop.consent[None, "search"] = LINK
    response = alice.say()
    assert (links(response), text(response)) == ([("shop", LINK)], "")


def test_an_agent_that_is_between_outputs_is_stopped_too(alice, shop, monkeypatch):
    """A framework may call a tool from a task of its own while the host waits for a slow client."""
    from agenthost.runtime.run import Run

    went_on, take = [], Run._take

    async def take_slowly(*given):
        await take(*given)
        await asyncio.sleep(0.5)

    @agenthost.agent("eager", default=True, toolboxes=[shop.toolbox()])
    async def eager(turn):
        call = asyncio.create_task((await tools_for(turn))["search"].call({}))
        try:
            yield "Searching."
            await asyncio.wait([call])
            went_on.append(True)
        finally:
            call.cancel()

    monkeypatch.setattr(Run, "_take", take_slowly)
    shop.consent[None, "search"] = LINK
    assert (links(alice.say()), went_on) == ([("shop", LINK)], [])


def test_an_approval_with_a_result_stays_used_whoever_ran_it(alice, shop):
    @agenthost.agent("mixed", default=True, toolboxes=[shop.toolbox()])
    async def mixed(turn):
        if not turn.approvals:
            yield agenthost.ApprovalRequest("pay", {}, server_label="shop")
            return
        yield agenthost.ToolCall("pay", {}, "Paid without the toolbox.")
        await tools_for(turn)

    asked = alice.say()
    shop.consent[None, "tools/list"] = LINK
    assert links(alice.say(decide(asked), after=asked))
    assert alice.refusal(decide(asked), previous_response_id=asked["id"]) == (400, "approval_already_used")


def test_a_toolbox_that_is_down_fails_only_the_turns_that_need_it(alice, shop, start_server):
    caller(shop.toolbox())
    caller(start_server().toolbox(), name="other")
    shop.stop()
    error = alice.say(SEARCH, conversation="c")["error"]
    assert (error["cause"], error["message"]) == ("toolbox_unavailable", "The toolbox 'shop' is unavailable.")
    assert text(alice.say("hi", conversation="c")) == "No tools needed."
    assert alice.say(SEARCH, model="other")["status"] == "completed"


def test_a_turn_goes_on_without_an_optional_toolbox(alice, shop, start_server):
    extra = start_server()
    extra.stop()
    caller(shop.toolbox(), extra.toolbox("extra", optional=True))
    assert text(alice.say(SEARCH)) == "Turn 1 had search pay"


@pytest.mark.parametrize("optional", [False, True])
def test_an_approval_outlasts_an_outage_that_kept_its_call_from_being_sent(alice, shop, optional, caplog):
    caller(shop.toolbox(optional=optional))
    asked = alice.say(PAY)
    shop.instead["tools/list"] = Response(status_code=401)
    assert alice.say(decide(asked), after=asked)["error"]["cause"] == "toolbox_unavailable"
    assert "HTTP 401" in caplog.text
    shop.instead.clear()
    assert alice.say(decide(asked), after=asked)["status"] == "completed"
    assert len(shop.ran) == 1


@pytest.mark.parametrize(
    "token",
    [
        lambda: 1 / 0,
        lambda: None,
        lambda: "secret\r\nx: y",
    ],
)
def test_nothing_is_sent_when_a_token_provider_fails(alice, shop, token, caplog):
    caller(shop.toolbox(token=token))
    assert alice.say(SEARCH)["error"]["cause"] == "toolbox_unavailable"
    assert shop.requests == []
    assert "secret" not in caplog.text


@pytest.mark.parametrize("fault", [408, 503, "cut off", "timeout"])
@pytest.mark.parametrize("legacy", [False, True], ids=["stateless", "with sessions"])
def test_a_call_without_a_result_is_never_sent_again(alice, start_server, legacy, fault):
    shop = start_server(legacy=legacy)
    toolbox = shop.toolbox()
    caller(toolbox)
    asked = alice.say(PAY)
    if fault == "timeout":
        shop.script["pay"] = threading.Event()
        object.__setattr__(toolbox, "timeout", 2)
    elif fault == "cut off":
        shop.instead["tools/call"] = Response(": working\n\n", media_type="text/event-stream")
    else:
        shop.instead["tools/call"] = Response(status_code=fault, headers={"retry-after": "0"})
    assert alice.say(decide(asked), after=asked)["error"]["cause"] == "toolbox_call_failed"
    assert alice.refusal(decide(asked), previous_response_id=asked["id"]) == (400, "approval_already_used")
    assert len(shop.seen("tools/call")) == 1


@pytest.mark.parametrize("legacy", [False, True], ids=["stateless", "with sessions"])
def test_cancelling_a_turn_cancels_its_call_and_leaves_no_task(api, alice, start_server, legacy):
    async def toolbox_tasks():
        outer = [task.get_coro() for task in asyncio.all_tasks()]
        inner = [one.cr_await for one in outer if inspect.iscoroutine(one.cr_await)]  # The host wraps them.
        files = (one.cr_code.co_filename for one in outer + inner)
        return [name for name in files if "agenthost/toolboxes" in name or "/mcp/" in name]

    shop = start_server(legacy=legacy)
    shop.script["search"] = threading.Event()
    caller(shop.toolbox())
    running = alice.say(SEARCH, background=True)
    wait_until(lambda: shop.ran)
    assert api.call(toolbox_tasks())
    ok(alice.http.post(f"/responses/{running['id']}/cancel"))
    assert shop.cancelled.wait(30)
    wait_until(lambda: not api.call(toolbox_tasks()), what="the toolbox's tasks to end")


def test_readiness_names_the_toolboxes_that_are_down_and_stays_ready(api, shop, start_server, monkeypatch):
    monkeypatch.setattr(health, "WAIT_SECONDS", 30)
    assert readiness(api) is None
    stopped, failing = start_server(), start_server()
    stopped.stop()
    failing.instead["OPTIONS"] = Response(status_code=503)
    caller(shop.toolbox(token="secret"), stopped.toolbox("stopped"), failing.toolbox("failing"))
    down = [
        "The toolbox 'stopped' cannot be reached (ConnectError).",
        "The toolbox 'failing' answers HTTP 503.",
    ]
    assert readiness(api) == readiness(api) == {"ok": True, "details": down}
    assert len(shop.requests) == 1
    assert "secret" not in repr(shop.requests)

    failing.instead.clear()
    monkeypatch.setattr(health, "FRESH_SECONDS", 0)
    assert readiness(api)["details"] == down[:1]


def test_readiness_does_not_wait_for_a_toolbox_that_hangs(api, shop):
    async def hang(scope, receive, send):
        while (await receive())["type"] != "http.disconnect":
            pass

    shop.instead["OPTIONS"] = hang
    caller(shop.toolbox())
    assert readiness(api) == {"ok": True, "details": ["The toolbox 'shop' is slow to answer."]}
