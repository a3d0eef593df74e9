"""A wrong clock deletes nothing, and stops nothing for good."""

import time
from datetime import timedelta

import pytest
from django.core.management import CommandError
from django.db import connection
from django.db.models import F
from django.utils import timezone

from agenthost.governance import policy, prune_batches
from agenthost.health import workers
from agenthost.runtime import leases, refusals
from checkpoints_app.models import PruneRun
from sessions_app import clock_jumps
from sessions_app.models import AuditEntry, ClockMark, EndUser, EventBatch, Heartbeat, Session, Turn
from sessions_app.scopes import atomic
from tests.governance.people import command, tenant
from tests.neighbours.costs import stop_upkeep
from tests.support import agents
from tests.support.admin import operator, path_of, words
from tests.support.clocks import YEAR, Clock
from tests.support.database import change, prune_now, rows
from tests.support.servers import wait_until

A_YEAR = timedelta(days=365)


@pytest.fixture
def retention():
    agents.recall()
    policy.change(tenant(), {"retention_days": 90}, actor="test")
    clock_jumps.check()


def jump(by):
    """As if the database's clock had: all that was stored is now that much older."""
    ClockMark.objects.update(at=F("at") - by)
    change(Session, {"active_at": F("active_at") - by})


@pytest.mark.e2e
def test_a_host_whose_clock_is_a_year_ahead_deletes_nothing(alice, retention, deployment, tmp_path):
    gate = agents.gated()
    for number in range(25):
        alice.say(conversation=f"c{number}")
    running = alice.say(model="gated", background=True)
    assert gate.entered.acquire(timeout=30)
    wrong = Clock(tmp_path / "clock")
    host = deployment.serve(worker=True, AGENTHOST_PRUNE_INTERVAL_SECONDS="0.3", **wrong.env)
    wait_until(PruneRun.objects.exclude(finished_at=None).exists)

    def some_prunes():
        done = PruneRun.objects.exclude(finished_at=None).count()
        wait_until(lambda: PruneRun.objects.exclude(finished_at=None).count() >= done + 6)
        return PruneRun.objects.exclude(finished_at=None).latest("id")

    wrong.set(YEAR)
    stamped, during = host.user("bob").say(model="echo"), some_prunes()
    wrong.set(0)

    assert not some_prunes().refusal
    assert len(rows(Session)) == 27
    gate.open.set()
    assert alice.wait(running)["status"] == "completed"
    if connection.vendor == "postgresql":  # Its own clock was right all along.
        assert not during.refusal and abs(stamped["created_at"] - time.time()) < 3600
    else:
        assert "It has jumped" in during.refusal and "Nothing is pruned" in host.log
    assert rows(Session, active_at__gt=timezone.now() + timedelta(hours=1)) == []


@pytest.mark.parametrize("by", [A_YEAR, -A_YEAR, timedelta(hours=2)], ids=str)
def test_pruning_refuses_after_a_jump_until_it_is_confirmed(alice, retention, by):
    alice.say()
    jump(by)

    for arguments in ([], ["--dry-run"]):
        with pytest.raises(CommandError, match=r"Nothing was pruned.*has jumped.*--accept-clock"):
            command("prune", *arguments)
    prune_now(scheduled=True)
    assert "refused" in words(operator("root", "viewer").get(path_of("pruning")))
    assert len(rows(Session)) == 1

    command("prune", "--accept-clock")
    assert len(rows(Session)) == (by != A_YEAR)
    assert AuditEntry.objects.filter(action="clock.accept").count() == 1


def test_a_jump_during_a_prune_stops_the_batches_that_are_left(alice, retention, monkeypatch):
    alice.say()
    change(Session, {"active_at": F("active_at") - A_YEAR})
    due_by_age = prune_batches.due_by_age

    def plan_and_jump():
        batches = due_by_age()
        jump(A_YEAR)
        clock_jumps.check()
        return batches

    monkeypatch.setattr(prune_batches, "due_by_age", plan_and_jump)
    prune_now()

    assert len(rows(Session)) == 1
    assert rows(PruneRun)[0].failures


def test_a_new_time_is_believed_after_a_steady_day_but_not_after_a_second_jump(retention):
    jump(A_YEAR)
    assert clock_jumps.check()
    day = timedelta(hours=25)
    ClockMark.objects.update(doubted_since=F("doubted_since") - day, doubted_at=F("doubted_at") - day)
    assert clock_jumps.check()

    ClockMark.objects.update(doubted_since=F("doubted_since") - day)
    assert not clock_jumps.check()


def test_a_host_that_is_only_ever_up_for_a_short_while_comes_to_believe_the_time(retention):
    def pass_time(minutes, *fields):
        ClockMark.objects.update(**{name: F(name) - timedelta(minutes=minutes) for name in fields})

    doubts = []
    for _ in range(2):
        pass_time(12 * 60, "at", "doubted_since", "doubted_at")
        ClockMark.objects.update(boot="an earlier one")
        doubts.append(bool(clock_jumps.check()))
        pass_time(25 if len(doubts) == 1 else 40, "at", "doubted_since")
        doubts.append(bool(clock_jumps.check()))

    assert doubts == [True, True, True, False]


@pytest.mark.parametrize("rebooted", [False, True])
def test_the_machines_uptime_explains_a_host_that_was_stopped(retention, rebooted):
    week = timedelta(days=7)
    ClockMark.objects.update(at=F("at") - week, uptime=F("uptime") - week.total_seconds())
    if rebooted:
        ClockMark.objects.update(boot="an earlier one")

    assert bool(clock_jumps.check()) == rebooted


def test_what_is_said_while_the_clock_is_behind_does_not_look_old_afterwards(alice, retention):
    jump(-A_YEAR)
    clock_jumps.check()
    alice.say()

    jump(A_YEAR)

    assert not prune_now().refusal and len(rows(Session)) == 1


def test_no_time_in_the_future_is_trusted(alice, retention, settings):
    policy.change(tenant(), {"user_turns_per_minute": 1}, actor="test")
    alice.wait(alice.say(background=True))
    future = timezone.now() + A_YEAR
    change(EndUser, {"minute_started_at": future})
    change(EventBatch, {"ended_at": future}, ended_at__isnull=False)
    change(Session, {"active_at": future, "changed_at": future})
    Heartbeat.objects.create(name="gone", seen_at=future)
    with atomic():
        refusals.append("a_cause", "", None)
    AuditEntry._base_manager.filter(action=refusals.ACTION).update(at=future)
    settings.AGENTHOST_EVENT_SECONDS = 0

    prune_now()

    assert rows(EventBatch) == rows(Session, active_at=future) == rows(Session, changed_at=future) == []
    assert alice.say()["status"] == "completed"
    assert workers.survey().alive == 0
    with atomic():
        assert refusals.append("a_cause", "", None)


def test_a_dead_turn_whose_lease_is_in_the_future_ends(alice, retention, settings):
    alice.say(conversation="c")
    settings.AGENTHOST_LEASE_SECONDS = 0.5
    change(Turn, {"status": "in_progress", "lease_expires_at": timezone.now() + A_YEAR})

    wait_until(lambda: rows(Turn, status="failed"))
    assert alice.say(conversation="c")["status"] == "completed"


def test_a_lease_that_is_long_past_is_watched_for_a_renewal_before_it_is_taken(
    api, alice, retention, settings
):
    alice.say()
    api.call(stop_upkeep())
    change(Turn, {"status": "in_progress", "lease_expires_at": timezone.now() - A_YEAR})
    reaper = leases.Reaper()

    assert reaper.overdue() == []
    settings.AGENTHOST_LEASE_SECONDS = 0.1
    assert wait_until(reaper.overdue)
