"""The API under the WSGI server of `runserver`."""

import asyncio
import socket
import threading

import httpx
import pytest
from django.contrib.auth import logout
from django.core.handlers.wsgi import WSGIHandler
from django.core.servers.basehttp import ThreadedWSGIServer
from django.db import connection
from django.test.testcases import QuietWSGIRequestHandler

import agenthost
from agenthost.health import workers
from agenthost.runtime import supervisor, turn_loop
from sessions_app.models import Tenant
from tests.accounts.browsers import SIGNED_OUT, cookies_of, customer
from tests.support import agents
from tests.support.chat import reply_to
from tests.support.client import Caller, events, ok, refusal, text
from tests.support.servers import wait_until

pytestmark = pytest.mark.sqlite_only


@pytest.fixture
def alice(clean_slate, settings, monkeypatch):
    settings.MIDDLEWARE = [
        "django.middleware.gzip.GZipMiddleware",
        *settings.MIDDLEWARE,
        "django.contrib.auth.middleware.LoginRequiredMiddleware",
        f"{__name__}.signs_out",
    ]
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    agents.recall()  # With an agent in the registry, the demo agents are not loaded.
    with ThreadedWSGIServer(("127.0.0.1", 0), QuietWSGIRequestHandler) as server:
        server.set_app(WSGIHandler())
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield Caller(f"http://127.0.0.1:{server.server_port}", "alice")
        server.shutdown()
    asyncio.run_coroutine_threadsafe(supervisor.close_if_started(), turn_loop.current()).result()


def until_a_delta(reply):
    stream = events(reply.iter_lines())
    created = next(stream)["response"]
    next(event for event in stream if event["type"] == "response.output_text.delta")
    return created, stream


def test_a_stream_arrives_piece_by_piece_on_both_apis(alice):
    gate = agents.gated()
    with alice.http.stream(
        "POST", "/responses", json={"model": "gated", "input": "Hi", "stream": True}
    ) as got:
        _, rest = until_a_delta(got)
        gate.open.set()
        assert text(list(rest)[-1]["response"]) == "before after"
    assert reply_to(alice, model="gated", stream=True)["content"] == "before after"


def test_a_client_that_leaves_frees_its_conversation(alice, settings):
    settings.AGENTHOST_HEARTBEAT_SECONDS = 600
    gate = agents.gated()
    fields = {"model": "gated", "conversation": alice.sdk.conversations.create().id}
    with alice.http.stream("POST", "/responses", json={"input": "Hi", "stream": True, **fields}) as got:
        created, _ = until_a_delta(got)
    assert alice.wait(created)["status"] == "cancelled"
    gate.open.set()
    assert text(alice.say("Again", **fields)) == "before after"


def test_all_turns_share_a_loop_and_may_query_after_their_view_has_returned(alice):
    loops, sent = set(), threading.Event()

    @agenthost.agent("query")
    async def query(turn):
        loops.add(asyncio.get_running_loop())
        yield "Tenants: "
        await asyncio.to_thread(sent.wait)
        yield str(await Tenant.objects.acount())

    with alice.http.stream(
        "POST", "/responses", json={"model": "query", "input": "Hi", "stream": True}
    ) as got:
        _, rest = until_a_delta(got)
        sent.set()
        assert text(list(rest)[-1]["response"]) == "Tenants: 1"
    assert (text(alice.say(model="query")), len(loops)) == ("Tenants: 1", 1)


def test_background_turns_run_with_no_worker(alice):
    queued = alice.say(background=True)
    assert alice.wait(queued)["status"] == "completed"
    streamed = alice.stream("Streamed", background=True)
    again = alice.sdk.responses.retrieve(streamed[-1]["response"]["id"], stream=True, starting_after=0)
    assert [event.type for event in again] == [event["type"] for event in streamed[1:]]


def test_background_turns_are_left_to_a_worker_while_there_is_one(alice, monkeypatch):
    monkeypatch.setattr(workers, "BEAT_SECONDS", 0.02)
    surveys, survey = [], workers.survey
    monkeypatch.setattr(workers, "survey", lambda: surveys.append(1) or survey())
    workers.beat()
    queued, before = alice.say(background=True), len(surveys)
    wait_until(lambda: len(surveys) > before + 5)
    assert alice.get(f"/responses/{queued['id']}")["status"] == "queued"
    workers.sign_off()
    assert alice.wait(queued)["status"] == "completed"


def test_a_file_goes_up_and_down(alice):
    data = bytes(range(256)) * 10_000
    uploaded = alice.sdk.files.create(file=("a.bin", data), purpose="user_data")
    assert alice.sdk.files.content(uploaded.id).read() == data


def test_a_body_that_does_not_come_holds_up_no_other_request(alice):
    url, stalled = httpx.URL(alice.url), []
    for path, kind in (("responses", "application/json"), ("files", "multipart/form-data; boundary=b")):
        stalled.append(socket.create_connection((url.host, url.port)))
        head = f"POST /v1/{path} HTTP/1.1\r\nhost: {url.host}\r\ncontent-type: {kind}\r\ncontent-length: 99"
        stalled[-1].sendall(f"{head}\r\n\r\n".encode())
    with stalled[0], stalled[1]:
        assert alice.say()["status"] == "completed"
        ok(alice.http.post("/files", files={"file": b"text"}, data={"purpose": "user_data"}))


def signs_out(get_response):
    def middleware(request):
        if "idle" in request.GET:
            logout(request)
        return get_response(request)

    return middleware


def test_a_user_whom_a_middleware_signs_out_is_not_served(alice, settings):
    settings.AGENTHOST_MODE, settings.AGENTHOST_IDENTITY = "hosted", "django"
    settings.SESSION_ENGINE = "django.contrib.sessions.backends.signed_cookies"  # These outlast a logout.
    page = {"cookie": cookies_of(customer("ann"))}
    ok(alice.http.get("/conversations", headers=page))
    assert refusal(alice.http.get("/conversations?idle", headers=page)) == SIGNED_OUT


def test_what_needs_asgi_names_the_command(alice):
    for reply, status in (
        (alice.http.get("/responses", headers={"upgrade": "websocket"}), 426),
        (alice.http.post("/responses", content=iter([b""])), 411),
    ):
        assert refusal(reply) == (status, "needs_asgi")
        assert "manage.py serve" in reply.text
