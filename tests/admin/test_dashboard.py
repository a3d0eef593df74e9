"""The dashboard is green only when all is well, and each tile's figure is that of the list it opens."""

import asyncio
import re
from collections import Counter
from datetime import timedelta
from types import SimpleNamespace

import pytest

import agenthost
from agenthost.governance import erasure
from agenthost.health import readiness, workers
from checkpoints_app.models import PruneRun
from sessions_app import audit, clock
from sessions_app.models import Action, Approval, AuditEntry, Delivery, EndUser, Heartbeat, Turn
from tests.feedback.rating import listed
from tests.support.admin import operator, path_of, words
from tests.support.database import change, rows
from tests.support.servers import wait_until

LONG_AGO = timedelta(days=10)


@pytest.fixture
def well(api, monkeypatch):
    # Neither a slow machine nor a thread that an earlier test left stuck may fail a check.
    monkeypatch.setattr(workers, "SILENT_AFTER_SECONDS", 600)
    monkeypatch.setattr(readiness, "ANSWER_SECONDS", 600)
    monkeypatch.setattr(readiness.threads, "stuck", Counter)
    workers.beat()
    PruneRun.objects.create(scheduled=True, finished_at=clock.now())


def unwell(client, **query):
    page = client.get(path_of("index", **query))
    found = {status.name: status.state for status in page.context["unwell"]}
    assert ("Needs attention" in words(page), "Every check passes" in words(page)) == (bool(found), not found)
    return found


def tiles(client, **query):
    context = client.get(path_of("index", **query)).context
    return {tile.label: tile for tile in [*context["now_tiles"], *context["period_tiles"]]}


def queue_a_turn(world, age):
    """Of a version that nothing serves, so that it stays queued."""
    waiting = {"status": "queued", "agent_version": "gone", "created_at": clock.now() - age}
    change(Turn, waiting | {"lease_expires_at": clock.now() + LONG_AGO}, id=world.turn_id)


@pytest.mark.sqlite_only
def test_with_no_worker_the_dashboard_is_not_green_for_any_operator(well, ours, admin):
    assert unwell(admin) == {}

    Heartbeat.objects.all().delete()

    for client in (admin, operator("sam", "viewer", "ours")):
        assert unwell(client) == {"Workers": "warning", "Pruning schedule": "stopped"}
        assert "No worker has sent a heartbeat" in words(client.get("/admin/"))


def test_a_stalled_queue_and_undelivered_events_show_only_for_their_tenant(well, ours, theirs, admin):
    queue_a_turn(ours, timedelta(minutes=5))
    change(Delivery, {"status": "failed"}, id=ours.delivery_id)

    assert unwell(admin) == {"Queue": "stalled", "Webhooks": "failing"}
    assert "1 background turn waiting for a worker. The oldest has waited" in words(admin.get("/admin/"))
    assert unwell(admin, tenant=theirs.tenant_id) == unwell(operator("tom", "viewer", "theirs")) == {}

    retried = {"status": "pending", "attempts": 1, "result": "500", "due_at": clock.now() + LONG_AGO}
    change(Delivery, retried, id=ours.delivery_id)
    assert unwell(admin)["Webhooks"] == "failing"


@pytest.mark.sqlite_only
def test_a_schedule_that_has_not_run_lately_is_not_green(well, admin):
    PruneRun.objects.update(finished_at=clock.now() - timedelta(hours=1))
    assert unwell(admin) == {"Pruning schedule": "stopped"}
    PruneRun.objects.update(scheduled=False)
    assert unwell(admin) == {"Pruning schedule": "not yet run"}


@pytest.mark.sqlite_only
def test_pruning_that_fails_or_never_finishes_is_not_green(well, admin):
    PruneRun.objects.update(failures=2)
    assert unwell(admin) == {"Pruning schedule": "failing"}
    assert "2 of its batches failed" in words(admin.get(path_of("pruning")))

    admin.post(path_of("pruning_run"))
    PruneRun.objects.create(scheduled=True, batches_left=3)
    assert unwell(admin) == {}

    PruneRun.objects.create(scheduled=True, batches_left=3)
    assert unwell(admin) == {"Pruning schedule": "failing"}


def test_each_tile_opens_a_list_of_that_many(ours, theirs, admin, monkeypatch):
    ours.caller.say("fail", model="ours-agent")
    theirs.caller.say("fail", model="theirs-agent", store=False)
    old = clock.now() - LONG_AGO
    change(Turn, {"created_at": old}, session_id=ours.session_id, status="failed")
    change(Action, {"outcome": "failed"})
    change(Action, {"started_at": old}, turn_id=ours.turn_id)
    change(Approval, {"created_at": old})
    with monkeypatch.context() as patch:
        patch.setattr(audit, "clock", SimpleNamespace(now=lambda: old))
        audit.record("approval.denied", actor="test", tenant="ours")
    queue_a_turn(theirs, LONG_AGO)
    sam = operator("sam", "viewer", "ours")

    for client, query in [
        (admin, {}),
        (admin, {"days": 7}),
        (admin, {"tenant": ours.tenant_id}),
        (sam, {"days": 7}),
    ]:
        for label, tile in tiles(client, **query).items():
            if label in ("Turns", "Tokens") and client is admin and "tenant" not in query:
                assert tile.href == "#agents"
            elif label in ("Turns", "Tokens"):
                total = client.get(tile.href).context["total"]
                used = total["turns"] if label == "Turns" else total["input_tokens"] + total["output_tokens"]
                assert tile.figure == str(used)
            elif label != "Storage":
                figure = re.search(r"\d+", f"{label} {tile.figure}")[0]
                assert client.get(tile.href).context["cl"].result_count == int(figure), (label, query)
    week, month = tiles(admin, days=7), tiles(admin)
    for label in ("Failed turns", "Turns with a failed tool", "Denials"):
        assert int(month[label].figure) - int(week[label].figure) == 1
    assert (month["Queued turns"].figure, month["Running turns"].figure) == ("1", "0")
    assert AuditEntry.objects.filter(action="approval.denied").count() == int(month["Denials"].figure)


@pytest.mark.sqlite_only
def test_the_tiles_of_a_tenants_page_open_lists_of_the_same_period(ours, theirs, admin):
    change(Turn, {"created_at": clock.now() - timedelta(days=40)}, status="failed")
    ours.caller.say("fail", model="ours-agent")

    users, turns, failed, tokens = admin.get(path_of("tenant", ours.ids)).context["tiles"]

    for tile in (users, failed):
        assert (tile.figure, admin.get(tile.href).context["cl"].result_count) == ("1", 1)
    assert str(admin.get(turns.href).context["total"]["turns"]) == turns.figure
    assert tokens.href == turns.href


@pytest.mark.sqlite_only
def test_failed_turns_are_listed_in_words_and_the_tile_tells_of_those_that_are_gone(ours, admin):
    page = words(admin.get(path_of("failures")))
    assert ("The agent raised an exception" in page, "agent_error" in page) == (True, False)

    erasure.erase_user(rows(EndUser, id=ours.user_id)[0].as_owner(), actor="test", reason="Asked.")

    assert "Failed turns 0 and 1 no longer stored" in words(admin.get("/admin/"))


def test_a_tool_that_gives_no_result_has_failed_once_it_no_longer_runs(alice, admin):
    @agenthost.agent("slow")
    async def slow(turn):
        async with turn.action("pay", {}):
            await asyncio.Event().wait()

    started = alice.say(model="slow", background=True)
    wait_until(lambda: rows(Action))
    shown = tiles(admin)
    assert (shown["Running turns"].figure, shown["Turns with a failed tool"].figure) == ("1", "0")

    alice.http.post(f"/responses/{started['id']}/cancel")

    wait_until(lambda: tiles(admin)["Turns with a failed tool"].figure == "1")
    assert "pay outcome unknown" in words(admin.get(path_of("tool_failures")))
    assert [(one["tool"], one["outcome"]) for one in listed("tool_failures")] == [("pay", "unknown")]
