"""What a toolbox is sent, and who else is not."""

import asyncio
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from starlette.responses import RedirectResponse

import agenthost
from tests.support.client import items
from tests.support.servers import wait_until
from tests.toolboxes.agents import caller, calls
from tests.toolboxes.server import CALL_HEADER

SEARCH = calls(search={"query": "tea"})
USERS = 50


@pytest.mark.parametrize("background", [False, True], ids=["foreground", "background"])
@pytest.mark.parametrize("legacy", [False, True], ids=["stateless", "with sessions"])
@pytest.mark.slow
def test_simultaneous_users_calls_each_carry_their_own_call_id(
    api, start_server, legacy, background, monkeypatch
):
    # A busy machine does not close this many sessions in the usual second.
    monkeypatch.setattr("agenthost.toolboxes.session.CLOSE_SECONDS", 60)
    # Nor answer each client's probe in time, and the client would then open a session.
    monkeypatch.setattr("mcp.client.session.DISCOVER_TIMEOUT_SECONDS", 120)
    shop = start_server(legacy=legacy)
    shop.script["search"] = all_in = threading.Event()
    caller(shop.toolbox(token=lambda: f"token-{agenthost.current_turn().call_id}"))

    def search(number):
        user = api.user(f"person-{number}", headers={CALL_HEADER: f"call-{number}"})
        return user.stream(calls(search={"query": str(number)}), background=background)[-1]["response"]

    with ThreadPoolExecutor(USERS) as pool:
        responses = pool.map(search, range(USERS))
        try:
            wait_until(lambda: len(shop.ran) == USERS, what="every call to be under way at once")
        finally:
            all_in.set()
        outputs = [items(response, "mcp_call")[0]["output"] for response in responses]

    assert outputs == [f"search {number} done" for number in range(USERS)]
    arrived = {seen.body["params"]["arguments"]["query"]: seen.call_id for seen in shop.seen("tools/call")}
    assert arrived == {str(number): f"call-{number}" for number in range(USERS)}
    assert all(seen.headers["authorization"] == f"Bearer token-{seen.call_id}" for seen in shop.requests)
    assert "person-" not in repr(shop.requests)
    sessions = {(seen.headers["mcp-session-id"], seen.call_id) for seen in shop.seen("DELETE")}
    assert len(sessions) == (USERS if legacy else 0)


def test_a_turn_sends_its_own_call_id_verbatim_or_none(api, shop):
    caller(shop.toolbox())
    previous = None
    for call_id in ['a b;"c"=%20/\\~', None, "next"]:
        shop.requests.clear()
        previous = api.user("alice", headers={CALL_HEADER: call_id} if call_id else {}).say(
            SEARCH, after=previous
        )
        assert {seen.call_id for seen in shop.requests} == {call_id}


def test_the_callers_own_credentials_are_not_passed_on(api, shop):
    caller(shop.toolbox())
    api.user("alice", key="private", headers={"cookie": "private=1", "baggage": "who=private"}).say(SEARCH)
    assert shop.ran
    assert "private" not in repr(shop.requests)


@pytest.mark.parametrize("background", [False, True])
def test_requests_continue_the_callers_trace(api, shop, background):
    caller(shop.toolbox())
    trace_id = "0af7651916cd43dd8448eb211c80319c"
    alice = api.user("alice", headers={"traceparent": f"00-{trace_id}-b7ad6b7169203331-01"})
    alice.wait(alice.say(SEARCH, background=background))
    assert {seen.headers["traceparent"].split("-")[1] for seen in shop.requests} == {trace_id}


@pytest.mark.parametrize("kind", ["sync", "async"])
def test_a_token_provider_is_asked_again_for_each_call(alice, shop, kind):
    numbers = itertools.count()

    async def later():
        await asyncio.sleep(0)
        return f"t{next(numbers)}"

    caller(shop.toolbox(token=later if kind == "async" else lambda: f"t{next(numbers)}"))
    alice.say(SEARCH)
    used = [shop.seen(method)[0].headers["authorization"] for method in ("tools/list", "tools/call")]
    assert used == ["Bearer t0", "Bearer t1"]


@pytest.mark.parametrize("status", [302, 307, 308])
@pytest.mark.parametrize("method", ["tools/list", "tools/call"])
def test_a_redirect_to_another_origin_is_not_followed(api, shop, start_server, method, status):
    elsewhere = start_server()
    shop.instead[method] = RedirectResponse(elsewhere.url, status)
    caller(shop.toolbox(token="secret"))
    response = api.user("alice", headers={CALL_HEADER: "call-1"}).say(SEARCH)
    assert response["status"] == "failed"
    assert shop.seen(method)[0].headers["authorization"] == "Bearer secret"
    assert elsewhere.requests == []


def test_a_redirect_within_the_origin_keeps_the_token_and_call_id(api, shop):
    caller(agenthost.Toolbox("shop", f"{shop.url}/", token="secret", approval=False))
    assert api.user("alice", headers={CALL_HEADER: "call-1"}).say(SEARCH)["status"] == "completed"
    sent = [(seen.headers["authorization"], seen.call_id) for seen in shop.seen("tools/call")]
    assert sent == [("Bearer secret", "call-1")] * 2


def test_each_toolbox_gets_only_its_own_token(alice, shop, start_server):
    other = start_server()
    caller(shop.toolbox(token="one"), other.toolbox("other"))
    alice.say(calls(search={}, other_search={}))
    assert {seen.headers["authorization"] for seen in shop.requests} == {"Bearer one"}
    assert other.ran
    assert not any("authorization" in seen.headers for seen in other.requests)


def test_a_request_cannot_name_a_toolbox(alice, shop, start_server):
    named = start_server()
    caller(shop.toolbox())
    alice.say(SEARCH, tools=[{"type": "mcp", "server_label": "shop", "server_url": named.url}])
    assert shop.ran
    assert named.requests == []
