import csv
import io
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone

from agenthost.governance import audit_log, holds, policy
from agenthost.governance.erasure import erase_user
from agenthost.governance.errors import Refused
from agenthost.runtime import refusals
from sessions_app import audit
from sessions_app.models import AuditEntry, Session
from sessions_app.models.audit import AppendOnly
from tests.governance.people import BY, actions, census, exported, leave_traces, tenant
from tests.support import agents
from tests.support.database import change, prune_now

# What someone with the database, and without the secret, can do.
stored = AuditEntry._base_manager


@pytest.fixture
def head(settings):
    """The head of a log of five entries, which is read two at a time."""
    settings.AGENTHOST_BATCH_SIZE = 2
    for number in range(5):
        audit.record("note", actor="test", tenant="default", subject=7, reason="Because", n=number)
    return audit_log.verify().head


def test_a_sound_log_verifies_against_any_earlier_head(head):
    newest = audit.record("note", actor="test")

    assert audit_log.verify(head) == audit_log.Verdict(entries=6, head=f"6:{newest.mac}", problem="", gaps=[])


def test_an_empty_log_verifies():
    assert audit_log.verify() == audit_log.Verdict(entries=0, head="", problem="", gaps=[])


@pytest.mark.parametrize(
    "values",
    [
        {"at": timezone.now() - timedelta(days=1)},
        {"action": "other"},
        {"actor": "someone else"},
        {"tenant": "other"},
        {"subject": 8},
        {"details": {"n": 9}},
        {"reason": b"Another"},
        {"reason": b"", "reason_salt": b""},
        {"reason_salt": b"x" * 16},
        {"reason_digest": ""},
        {"mac": "0" * 72},
        {"mac": "not hex"},
    ],
    ids=lambda values: "+".join(values),
)
def test_verify_names_the_first_altered_entry(head, values):
    stored.filter(id__in=[3, 5]).update(**values)

    verdict = audit_log.verify()

    assert (verdict.problem, verdict.entries) == ("Entry 3 was altered.", 2)


@pytest.mark.parametrize("number", [1, 3])
def test_verify_names_the_first_missing_entry(head, number):
    stored.filter(id__in=[number, 4]).delete()

    assert audit_log.verify().problem == f"Entry {number} is missing."


def test_renumbering_does_not_hide_a_gap(head):
    stored.filter(id=4).delete()
    stored.filter(id=5).update(id=4)

    assert audit_log.verify().problem == "Entry 4 was altered."


@pytest.mark.parametrize("left", [0, 3])
def test_an_earlier_head_reveals_a_cut_off_tail_even_once_it_has_grown_back(head, left):
    stored.filter(id__gt=left).delete()

    assert audit_log.verify().problem == ""
    assert audit_log.verify(head).problem.startswith(f"Entry {left + 1} is missing")
    for _ in range(6):
        audit.record("note", actor="test")
    assert audit_log.verify(head).problem.startswith("Entry 5 is not the head")


def test_a_malformed_head_is_refused_and_not_ignored(head):
    with pytest.raises(Refused, match="A head is"):
        audit_log.verify(head[:-1])


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: AuditEntry.objects.update(actor="other"),
        lambda: AuditEntry.objects.filter(id=5).delete(),
        lambda: AuditEntry.objects.get(id=5).save(),
        lambda: AuditEntry.objects.get(id=5).delete(),
    ],
)
def test_the_log_is_append_only(head, attempt):
    with pytest.raises(AppendOnly):
        attempt()

    assert audit_log.verify(head).problem == ""


def test_concurrent_writers_make_one_chain():
    def write(_):
        with closing(connection):
            for _ in range(10):
                audit.record("note", actor="test")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(4)))

    verdict = audit_log.verify()
    assert (verdict.entries, verdict.problem) == (40, "")


@pytest.mark.parametrize(
    "act",
    [
        lambda owner: erase_user(owner, **BY),
        lambda owner: holds.place(owner, **BY),
        lambda owner: policy.suspend_user(owner, True, **BY),
        lambda owner: policy.change(tenant(), {"suspended": True}, **BY),
    ],
)
def test_an_action_that_cannot_be_audited_does_not_happen(api, monkeypatch, act):
    carol = leave_traces(api, "carol")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(audit, "record", lambda *_, **__: 1 / 0)
        act(carol)

    assert all(census(carol).values())
    assert api.user("carol").say(model="hoarder")["status"] == "completed"
    assert not holds.release(carol, **BY)


def test_the_log_holds_no_content_and_no_user_id(api):
    carol = leave_traces(api, "carol")
    exported(carol)
    policy.suspend_user(carol, True, **BY)
    prune_now()

    log = b"".join(audit_log.export(AuditEntry.objects.all(), actor="test"))

    assert [json.loads(line)["action"] for line in log.splitlines()] == [
        "approval.approved", "approval.used", "export", "user.suspend", "prune", "audit.export"
    ]  # fmt: skip
    assert b"carol" not in log


def test_ordinary_turns_write_no_entry(alice):
    agents.recall()

    alice.say(after=alice.say())

    assert actions() == []


def test_a_flood_of_refusals_makes_one_entry_and_is_counted_in_the_next(api, monkeypatch):
    def refuse(times):
        caller = api.user("x", key="ahk_wrong")
        for number in range(times):
            caller.http.headers["x-agent-user-id"] = f"user-{number}"
            assert caller.refusal() == (401, "invalid_api_key")

    refuse(50)
    assert actions() == ["identity.refused"]
    refusals.forget()  # As another instance, which finds the entry in the database.
    refuse(50)
    assert actions() == ["identity.refused"]

    monkeypatch.setattr(refusals, "WINDOW_SECONDS", 0)
    refusals._quiet_until.clear()
    refuse(1)
    assert [entry.details["count"] for entry in AuditEntry.objects.order_by("id")] == [1, 51]


def test_a_flood_on_a_broken_seal_makes_one_entry(alice):
    agents.recall()
    alice.say(conversation="c")
    change(Session, {"stamp": b"x" * 36})

    assert {alice.refusal(conversation="c") for _ in range(20)} == {(403, refusals.MISMATCH)}

    assert actions() == ["identity.refused"]


@pytest.mark.parametrize(
    ("written", "cell"),
    [
        *((start + "1+1", f"'{start}1+1") for start in ("=", "+", "-", "@", "＝", " =")),
        ("\t=1", "\t'=1"),
        ("a;=1", "a;'=1"),
        ("a\r\n=1", "a\r\n'=1"),
        ('a, "b" = é', 'a, "b" = é'),
    ],
)
def test_a_formula_stays_text_in_csv(written, cell):
    audit.record("note", actor=written, reason=written)

    data = b"".join(audit_log.export(AuditEntry.objects.filter(id=1), "csv", actor="test"))

    [row] = csv.DictReader(io.StringIO(data.decode("utf-8-sig"), newline=""))
    assert (row["id"], row["actor"], row["reason"]) == ("1", cell, cell)
