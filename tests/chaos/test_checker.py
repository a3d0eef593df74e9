"""Each check fails on a record that was doctored in just its way."""

import json
from types import SimpleNamespace

import pytest

from tests.chaos import checker
from tests.chaos.findings import Findings, Governance, StoredApproval
from tests.chaos.record import Ending, Erasure, Event, Record, Review, SeenTurn

pytestmark = pytest.mark.sqlite_only


def completed(user="ann", heard=(), state=None, **more):
    given = {"user": user, "heard": list(heard), "state": list(heard if state is None else state)}
    return Ending("completed", json.dumps(given), "digest", **more)


def sound_run():
    """Ann has a tool run, chats, and has one refund approved and one denied. Eve is erased."""
    first, second, paid = completed(), completed(heard=["ann 0 ship"]), completed(ran_tool=True)
    as_text = Ending("completed", f"{second.text}\n\nThis waits for a reviewer.")
    turns = [
        SeenTurn("ann", "first", request="a", history=[], endings={first}, streams={"events"}),
        SeenTurn("ann", "chat", "chat", request="b", history=["ann 0 ship"], endings={as_text}),
        SeenTurn("ann", "host", "host", acts_on="ann 1 refund", endings={paid}),
        SeenTurn("eve", "erased", history=[], endings={completed("eve")}),
    ]
    owed = [("response.completed", "first"), ("user.erased", "receipt"), ("response.cancelled", "erased")]
    owed += [(f"approval.{kind}", one) for kind in ("requested", "decided") for one in ("yes", "no")]
    events = [Event(f"event {number}", *about) for number, about in enumerate(owed)]
    record = Record(
        turns={seen.id: seen for seen in turns},
        reviews=[
            Review("yes", "ann 1 refund", {"rita": "approved", "rob": "denied"}, ["rita"]),
            # The answer to the decision that counted was lost.
            Review("no", "ann 2 refund", {"rita": "approved", "rob": "denied"}),
        ],
        erasures=[Erasure(2, ["erased"])],
        # An event may come twice, and a resumed turn may repeat a tool that needs no approval.
        events=[*events, events[0]],
    )
    found = Findings(
        endings={"first": first, "chat": second, "host": paid},
        streams={"first": "events"},
        effects=[("ann 0 ship", "first"), ("ann 0 ship", "first"), ("ann 1 refund", "host")],
    )
    stored = Governance(
        background={"first": "completed"},
        approvals={
            "yes": StoredApproval("approved", "rita", "host", True),
            "no": StoredApproval("denied", "rob", "other", True),
        },
        audited_decisions=["yes", "no"],
        receipts=[("receipt", 2, True)],
        subjects={1},
        audit=[(1, "a", "key.create"), (2, "b", "approval.approved"), (3, "c", "erase.user")],
        ledger=[(1, "a", False), (2, "b", True), (3, "c", True)],
        failed_commands=[],
        restored_subjects={1},
        restored_approvals=set(),
    )
    return SimpleNamespace(record=record, found=found, stored=stored)


def violations(run):
    return [
        *checker.violations(run.record, run.found, most_leases=3),
        *checker.governance_violations(run.record, run.found, run.stored),
    ]


def change(thing, **values):
    for name, value in values.items():
        setattr(thing, name, value)


def replace(rows, key, **values):
    rows[key] = rows[key]._replace(**values)


def ran_as(run, turn_id, ending):
    run.record.turns[turn_id].endings = {ending}
    if turn_id in run.found.endings:
        run.found.endings[turn_id] = ending


def refund_is_missing(run, *, is_reported):
    run.found.effects.pop()
    ran_as(run, "host", completed(ran_tool=is_reported))
    replace(run.stored.approvals, "yes", was_undisturbed=not is_reported)


DOCTORED = [
    ("refused with (500", lambda run: run.record.refusals.update([(500, "internal_error")])),
    ("never answered", lambda run: run.record.unanswered.append("a")),
    ("a client broke down", lambda run: run.record.client_errors.add("KeyError")),
    ("web.log logged", lambda run: run.found.crashes.update({"web.log": "A request failed"})),
    ("ended by itself", lambda run: run.found.ended_by_themselves.append("web.log")),
    ("outlived the last fault", lambda run: change(run.found, leases_until_all_ended=3.1)),
    ("first is visible to another user", lambda run: run.found.shown_to_outsider.append("first")),
    ("chat was acknowledged and is lost", lambda run: run.found.endings.pop("chat")),
    ("never ended", lambda run: run.record.turns["chat"].endings.clear()),
    ("first was reported as completed", lambda run: replace(run.found.endings, "first", digest="other")),
    ("chat was reported as completed", lambda run: replace(run.found.endings, "chat", status="failed")),
    (
        "chat was reported as completed",
        lambda run: change(run.record.turns["chat"], endings={Ending("completed", "")}),
    ),
    ("a gap, a repeat or a change", lambda run: run.found.streams.update(first="others")),
    ("a gap, a repeat or a change", lambda run: change(run.record.turns["first"], stream_is_in_order=False)),
    ("a gap, a repeat or a change", lambda run: run.record.turns["first"].streams.add("a retry's")),
    ("without its agent's reply", lambda run: ran_as(run, "host", Ending("completed", "", "digest"))),
    ("another user's data", lambda run: ran_as(run, "host", completed(heard=["eve 0 hi"]))),
    ("chat was given the wrong history", lambda run: ran_as(run, "chat", completed())),
    (
        "chat was given the wrong history",
        lambda run: ran_as(run, "chat", completed(heard=["ann 0 ship"], state=[])),
    ),
    ("erased was given the wrong history", lambda run: ran_as(run, "erased", completed("eve", ["eve 0 hi"]))),
    ("paid 2 times", lambda run: run.found.effects.append(("ann 1 refund", "host"))),
    ("payment that was not made", lambda run: refund_is_missing(run, is_reported=True)),
    # Retries.
    ("shipped again by a retry", lambda run: run.found.effects.append(("ann 0 ship", "retry"))),
    ("completed 2 turns", lambda run: change(run.record.turns["chat"], request="a")),
    # Reviewers.
    ("approved by its own user", lambda run: change(run.record.reviews[0], let_user_approve=True)),
    ("accepted two decisions", lambda run: run.record.reviews[0].accepted.append("rob")),
    ("asked for and is lost", lambda run: run.record.reviews.append(Review("lost", "ann 3 refund", {}))),
    ("not stored as it was decided", lambda run: run.record.reviews[1].accepted.append("rita")),
    ("not stored as it was decided", lambda run: replace(run.stored.approvals, "no", reviewer="rita")),
    ("has 2 decisions in the audit log", lambda run: run.stored.audited_decisions.append("yes")),
    ("has 0 decisions in the audit log", lambda run: run.stored.audited_decisions.remove("yes")),
    ("no turn went on", lambda run: replace(run.stored.approvals, "no", next_id=None)),
    ("its tool never ran", lambda run: refund_is_missing(run, is_reported=False)),
    ("without a reviewer's yes", lambda run: run.found.effects.append(("ann 2 refund", "other"))),
    # Erasures.
    ("can be retrieved after", lambda run: run.found.endings.update(erased=completed("eve"))),
    ("was reached after", lambda run: run.record.erasures[0].reached.append("erased")),
    ("still has rows", lambda run: run.stored.subjects.add(2)),
    ("exactly one receipt", lambda run: run.stored.receipts.append(("second", 2, False))),
    ("exactly one receipt", lambda run: run.record.erasures.append(Erasure(3, []))),
    # Webhooks.
    ("response.failed of unsent was never", lambda run: run.stored.background.update(unsent="failed")),
    ("user.erased of receipt was never", lambda run: replace(run.record.events, 1, was_accepted=False)),
    ("approval.requested of yes was never", lambda run: run.record.events.pop(3)),
    ("approval.decided of yes was never", lambda run: run.record.events.pop(5)),
    ("is not what is stored", lambda run: run.record.events.append(Event("new", "response.failed", "first"))),
    ("under 2 ids", lambda run: replace(run.record.events, -1, id="new")),
    ("wrong signature", lambda run: replace(run.record.events, 0, is_signed=False)),
    # The ledger.
    ("a command failed", lambda run: run.stored.failed_commands.append("Entry 2 was altered.")),
    ("each once and in order", lambda run: run.stored.ledger.pop(0)),
    ("each once and in order", lambda run: run.stored.ledger.reverse()),
    ("each once and in order", lambda run: run.stored.ledger.append((4, "of a lost commit", True))),
    (
        "cannot replay entry 3",
        lambda run: change(run.stored, ledger=[*run.stored.ledger[:2], (3, "c", False)]),
    ),
    ("brought back user 2", lambda run: run.stored.restored_subjects.add(2)),
    ("reopened yes", lambda run: run.stored.restored_approvals.add("yes")),
]


def test_a_sound_run_has_no_violation():
    assert violations(sound_run()) == []


# One test, since each would empty the database.
def test_each_doctored_record_has_its_violation_and_no_other():
    for expected, doctor in DOCTORED:
        doctor(run := sound_run())
        found = violations(run)
        assert [expected in violation for violation in found] == [True], (expected, found)
