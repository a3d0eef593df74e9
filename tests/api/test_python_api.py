"""agenthost.run, arun, erase_user and export_user. tests/mounting calls them from a project."""

import asyncio
import io
import json
import pickle
import subprocess
import sys
import uuid
import zipfile

import pytest
from asgiref.sync import async_to_sync, sync_to_async
from django.db import transaction
from django.test import override_settings
from django.utils.translation import gettext_lazy
from opentelemetry import trace

import agenthost
from agenthost import ApiError
from agenthost.governance import holds, policy
from agenthost.runtime import gate
from agenthost.runtime.supervisor import supervisor
from sessions_app import budget
from sessions_app.ledger.outbox import LedgerState
from sessions_app.models import AuditEntry, EndUser, Tenant, Turn
from tests.support import agents
from tests.support.client import text
from tests.support.database import rows
from tests.support.servers import wait_until

ID = uuid.UUID("7c9e6679-7425-40de-944b-e07fc1f90ae7")


@pytest.fixture
def host(api):
    agents.recall()
    return api


def heard(reply):
    return json.loads(reply.text)["heard"]


def refusal(*arguments, **fields):
    with pytest.raises(ApiError) as refused:
        agenthost.run(*arguments, **{"user": "alice", **fields})
    return refused.value.status, refused.value.code


def by_primary_key(request):
    return agenthost.Identity(user_id=ID if "uuid" in request.headers else 7)


def test_a_call_and_a_request_share_a_users_sessions_whatever_the_type_of_the_id(host):
    for user in (7, ID):
        agenthost.run("recall", f"I am {user}", user=user, conversation="c")
    with override_settings(AGENTHOST_IDENTITY=f"{__name__}.by_primary_key"):
        assert json.loads(text(host.user().say(conversation="c")))["heard"] == ["I am 7"]
        assert str(ID) in text(host.user(headers={"uuid": "1"}).say(conversation="c"))
    assert heard(agenthost.run("recall", "x", user="7", conversation="c")) == ["I am 7", "hi"]
    assert heard(agenthost.run("recall", "x", user=7, tenant=ID, conversation="c")) == []


def test_a_projects_own_values_are_taken_as_text_in_the_background_too(host):
    agenthost.register("claims", lambda turn: f"{turn.text} {turn.claims['team']!r}")
    key = uuid.uuid4()
    given = {"user": 1, "claims": {"team": key}, "conversation": 7, "metadata": {"order": key}}

    now = agenthost.run("claims", gettext_lazy("Hi"), **given, idempotency_key=key)
    later = agenthost.run("claims", gettext_lazy("Hi"), **given, background=True)

    assert now.text == wait_until(lambda: later.refreshed().text) == f"Hi '{key}'"
    assert (now.response["conversation"], now.response["metadata"]) == ({"id": "7"}, {"order": str(key)})
    with pytest.raises(TypeError, match="`actor` must be a str"):
        agenthost.erase_user(1, reason="Asked", actor=object())
    assert agenthost.erase_user(1, reason=gettext_lazy("Asked"))["status"] == "completed"


def test_a_project_without_time_zones_runs_turns(host, settings):
    settings.USE_TZ = False

    assert agenthost.run("recall", "one", user="alice").send("two").status == "completed"


def test_a_reply_continues_and_a_failure_is_a_reply(host):
    seen = agents.payer()
    assert agenthost.run("payer", "5", user="alice").approve().text == "paid. "
    failed = agenthost.run("recall", "fail", user="alice")
    assert (seen.paid, failed.status, "a private detail" in failed.exception) == ([5], "failed", True)


def test_a_background_turn_is_queued_and_read_later(host):
    gated = agents.gated()
    queued = agenthost.run("gated", "hi", user="alice", background=True)
    assert (queued.status, queued.text) == ("queued", "")
    gated.open.set()
    wait_until(lambda: queued.refreshed().status == "completed")
    assert queued.refreshed().text == "before after"


def test_a_task_that_is_retried_with_its_key_runs_one_turn(host):
    first, again = (agenthost.run("recall", "hi", user="alice", idempotency_key="k") for _ in range(2))
    assert (again.id, again.text, len(rows(Turn))) == (first.id, first.text, 1)


def test_access_limits_and_the_gate_refuse_a_call_as_they_do_a_request(host, monkeypatch):
    agents.recall("pro", allow=lambda identity: identity.claims.get("plan") == "pro")
    assert refusal("pro", "hi") == (404, "model_not_found")
    assert agenthost.run("pro", "hi", user="alice", claims={"plan": "pro"}).status == "completed"
    with override_settings(AGENTHOST_MAX_BODY_BYTES=100):
        assert refusal("recall", "x" * 100) == (413, "request_too_large")
    with override_settings(AGENTHOST_MAX_USER_REQUESTS=0):
        assert refusal("recall", "hi") == (429, "rate_limit_exceeded")
    policy.change(Tenant.objects.get(), {"suspended": True}, actor="test")
    assert refusal("recall", "hi") == (403, "tenant_suspended")
    wait_until(lambda: not budget._requests, what="the user's share to be given back")

    async def next_round():
        await supervisor().gate.catch_up()

    monkeypatch.setattr(gate, "state", lambda *_: LedgerState("Behind."))
    host.call(next_round())
    assert refusal("recall", "hi") == (503, "not_ready")
    with pytest.raises(ApiError, match="Behind"):
        agenthost.erase_user("alice", reason="Asked")


@pytest.mark.sqlite_only
def test_bad_arguments_are_named_and_store_nothing(host):
    for kind, words, given in [
        (TypeError, "anonymous", {"user": None}),
        (TypeError, "of type bool", {"user": True}),
        (TypeError, "of type object", {"user": object()}),
        (ApiError, "user id is empty", {"user": ""}),
        (ApiError, "'tenant' must", {"tenant": "a b"}),
        (TypeError, "'conversaton'", {"conversaton": "c"}),
        (TypeError, "'model'", {"model": "other"}),
        (ApiError, "'stream'", {"stream": True}),
        (ApiError, "'temperature'", {"temperature": 9}),
        (ApiError, "'idempotency_key'", {"idempotency_key": 5.0}),
        (TypeError, "`claims` must be a dict", {"claims": ["staff"]}),
        (TypeError, "`claims` must hold", {"claims": {"account": object()}}),
        (TypeError, "`metadata` must hold", {"metadata": {"account": object()}}),
        (ApiError, "'recal'. This process has recall", {"agent": "recal"}),
    ]:
        with pytest.raises(kind, match=words) as raised:
            agenthost.run(**{"agent": "recall", "input": "hi", "user": "alice", **given})
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (copy.body(), str(copy), rows(EndUser)) == (raised.value.body(), str(raised.value), [])


@pytest.mark.sqlite_only
def test_blocking_calls_are_refused_on_an_event_loop(host):
    async def view():
        reply = await agenthost.arun("recall", "one", user="alice")
        for call in (
            lambda: agenthost.run("recall", "hi", user="alice"),
            lambda: agenthost.erase_user("alice", reason="Asked"),
            lambda: reply.send("two"),
            reply.refreshed,
        ):
            with pytest.raises(RuntimeError, match="would block the running event loop"):
                call()
        return await asyncio.to_thread(reply.send, "two")

    assert heard(host.call(view())) == ["one"]


@pytest.mark.sqlite_only
def test_cancelling_the_call_cancels_its_turn_at_once(host):
    gated = agents.gated()

    async def give_up():
        call = asyncio.create_task(agenthost.arun("gated", "hi", user="alice"))
        await asyncio.to_thread(gated.entered.acquire, timeout=60)
        call.cancel()

    with override_settings(AGENTHOST_RETRY_SECONDS=600):
        asyncio.run(give_up())
        wait_until(lambda: [turn.status for turn in rows(Turn)] == ["cancelled"])


@pytest.mark.sqlite_only
def test_a_tool_runs_another_agent_but_not_without_end(host):
    @agenthost.agent("inner")
    async def inner(turn):
        yield await sync_to_async(lambda: f"{agenthost.current_turn().agent}:{turn.user_id} ")()

    @agenthost.agent("outer")
    async def outer(turn):
        yield (await agenthost.arun("inner", "hi", user="a")).text
        yield (await sync_to_async(agenthost.run)("inner", "hi", user="b")).text
        yield agenthost.current_turn().agent

    @agenthost.agent("endless")
    async def endless(turn):
        reply = await agenthost.arun("endless", "hi", user=turn.user_id)
        yield reply.text or reply.exception

    assert text(host.user("alice").say(model="outer")) == "inner:a inner:b outer"
    assert "one another 8 deep" in agenthost.run("endless", "hi", user="alice").text


@pytest.mark.sqlite_only
def test_a_turn_continues_its_callers_trace(host):
    @agenthost.agent("traced")
    async def traced(turn):
        yield str(trace.get_current_span().get_span_context().trace_id)

    with trace.use_span(trace.NonRecordingSpan(trace.SpanContext(1234, 5, is_remote=False))):
        assert agenthost.run("traced", "hi", user="alice").text == "1234"


@pytest.mark.sqlite_only
def test_on_sqlite_a_call_in_a_transaction_is_refused_with_the_way_out(host):
    done = []
    with transaction.atomic():
        with pytest.raises(RuntimeError, match=r"write lock.*on_commit"):
            agenthost.run("recall", "hi", user="alice")
        with pytest.raises(RuntimeError, match="write lock"):
            agenthost.erase_user("alice", reason="Asked")
        transaction.on_commit(lambda: done.append(agenthost.run("recall", "hi", user="alice").status))
    assert done == ["completed"]


@pytest.mark.postgresql_only
def test_on_postgresql_what_a_call_did_outlasts_the_callers_rollback(host):
    with transaction.atomic():
        agenthost.run("recall", "hi", user="alice")
        async_to_sync(agenthost.arun)("recall", "hi", user="bob")
        agenthost.export_user("bob", io.BytesIO())
        agenthost.erase_user("bob", reason="Asked")
        transaction.set_rollback(True)
    assert [user.user_id for user in rows(EndUser)] == ["alice"]
    assert AuditEntry.objects.filter(action__in=["export", "erase.user"]).count() == 2


def test_export_and_erasure_are_audited_and_a_hold_stops_the_erasure(host, tmp_path):
    for user in (ID, "held"):
        agenthost.run("recall", "my secret", user=user, tenant="acme")
    agenthost.export_user(ID, path := tmp_path / "out.zip", tenant="acme")
    agenthost.export_user(ID, memory := io.BytesIO(), tenant="acme", actor="member:7")
    for out in (path, memory):
        with zipfile.ZipFile(out) as opened:
            assert b"my secret" in b"".join(map(opened.read, opened.namelist()))
    assert path.stat().st_mode & 0o777 == 0o600
    with pytest.raises(TypeError, match="bytes"):
        agenthost.export_user(ID, io.StringIO(), tenant="acme")
    with pytest.raises(ApiError, match="Nothing is held"):
        agenthost.erase_user(ID, reason="Another tenant")

    receipt = agenthost.erase_user(ID, reason="Asked", tenant="acme")
    assert (json.loads(json.dumps(receipt))["status"], receipt["deleted"]["turn"]) == ("completed", 1)
    entries = AuditEntry.objects.filter(action__in=["export", "erase.user"]).order_by("id")
    assert [entry.actor for entry in entries] == ["python", "member:7", "python"]
    [held] = rows(EndUser)
    holds.place(held.as_owner(), actor="test", reason="A dispute")
    with pytest.raises(ApiError, match="legal hold"):
        agenthost.erase_user("held", reason="Asked", tenant="acme")


SCRIPT = """
import asyncio, os, sys
import agenthost

assert "django" not in sys.modules
loops = []


@agenthost.lifespan
async def pool():
    yield
    print("closed")


@agenthost.agent("loops")
async def count(turn):
    loops.append(asyncio.get_running_loop())
    yield f"{len(loops)} on {len(set(loops))}"


def in_a_child(work):
    sys.stdout.flush()
    if not (child := os.fork()):
        try:
            print(work())
        except RuntimeError as error:
            print(str(error).partition(".")[0])
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0
"""


def script_says(deployment, code, **env):
    command = [sys.executable, "-W", "ignore:This process", "-c", SCRIPT + code]
    done = subprocess.run(command, env=deployment.env | env, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines(), done.stderr


@pytest.mark.e2e
def test_a_script_keeps_one_loop_takes_no_queued_turn_and_exits_cleanly(deployment):
    code = """
in_a_child(lambda: agenthost.run("loops", "hi", user="child").send("hi", background=True).status)
for _ in range(2):
    print(asyncio.run(agenthost.arun("loops", "hi", user=1)).text)
print(agenthost.run("loops", "hi", user=1).text)
in_a_child(lambda: agenthost.run("loops", "hi", user=1))
"""
    forked = "This process was forked after its parent began to run turns"
    lines, errors = script_says(deployment, code)
    assert lines == ["queued", "closed", "1 on 1", "2 on 1", "3 on 1", forked, "closed"]
    assert [line for line in errors.splitlines() if " INFO " not in line] == []
    assert [turn.status for turn in rows(Turn, background=True)] == ["queued"]


@pytest.mark.e2e
@pytest.mark.sqlite_only
def test_an_async_call_under_the_callers_write_lock_ends_and_names_it(deployment):
    code = """
import django
from django.conf import settings
from django.db import transaction

settings.DATABASES["default"]["OPTIONS"]["timeout"] = 0.1
django.setup()
try:
    with transaction.atomic():
        asyncio.run(agenthost.arun("loops", "hi", user=1))
except agenthost.ApiError as error:
    print(error)
"""
    lines, _ = script_says(deployment, code, DJANGO_SETTINGS_MODULE="agenthost.settings")
    assert "write lock, perhaps the caller's own" in lines[0]
