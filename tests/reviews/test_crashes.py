"""A reviewer's yes pays once, whatever dies or is restored."""

import asyncio
import threading

import pytest

import agenthost
from agenthost.runtime import continuations, pauses
from sessions_app.models import Approval, Turn
from tests.durability.ledger.tables import back_up
from tests.support.client import text
from tests.support.database import lose_lease, rows
from tests.support.reviews import continued, review, waiting


class Hanging(agenthost.Adapter):
    """Announces each tool, as a framework's adapter does. Its first run on a decision hangs at `stop`."""

    def __init__(self, stop, unseen_effects=False):
        self.stop, self.unseen_effects, self.done, self.hangs = stop, unseen_effects, [], threading.Event()

    async def inspect(self):
        return agenthost.Inspection(unseen_effects=self.unseen_effects)

    async def pass_(self, point):
        if point == self.stop and not self.hangs.is_set():
            self.hangs.set()
            await asyncio.Event().wait()

    async def run(self, turn):
        if turn.text == "pay":
            yield agenthost.ApprovalRequest("pay", {})
        for _ in turn.approvals:
            await self.pass_("before")
            async with turn.action("pay", {}):
                self.done.append("pay")
                await self.pass_("inside")
            yield agenthost.ToolCall("pay", {}, "receipt")
            await self.pass_("after")
            async with turn.action("mail", {}):
                self.done.append("mail")
            await self.pass_("after another tool")
            yield "Paid."
        for outcome in turn.outcomes:
            yield outcome.output


@pytest.mark.parametrize(
    ("stop", "unseen_effects", "done", "said"),
    [
        ("before", False, ["pay", "mail"], "Paid."),
        ("inside", False, ["pay"], pauses.OUTCOME_UNKNOWN),
        ("after", False, ["pay"], "receipt"),
        ("after another tool", False, ["pay", "mail"], None),
        ("after", True, ["pay"], None),
    ],
)
def test_a_dead_workers_turn_goes_on_as_far_as_that_repeats_nothing(alice, stop, unseen_effects, done, said):
    agenthost.register("payer", agent := Hanging(stop, unseen_effects), default=True, reviewed=["pay"])
    alice.say("pay", conversation="c")
    review(public_id := waiting()[0])
    assert agent.hangs.wait(30)

    lose_lease()

    response = continued(alice, public_id)
    assert agent.done == done
    if said:
        assert (response["status"], text(response)) == ("completed", said)
    else:
        assert response["error"]["cause"] == "interrupted"
        assert text(alice.say("Well?", conversation="c")) == "receipt"


@pytest.mark.parametrize("is_used", [True, False])
def test_a_restored_decision_runs_only_if_the_ledger_shows_that_it_has_not(
    alice, payer, no_worker, restore, reconcile, monkeypatch, is_used
):
    alice.say("5", conversation="c")
    review(public_id := waiting()[0])
    backup = back_up()
    if is_used:
        no_worker()
        continued(alice, public_id)
        # Or it might queue a turn before it notices the restore, which the ledger's check would then stop.
        monkeypatch.setattr(continuations, "_due", lambda *_: [])

    restore(backup)
    reconcile()
    no_worker()

    if is_used:
        assert not rows(Approval, unused=True) and len(rows(Turn)) == 1
    else:
        continued(alice, public_id)
    assert payer.paid == [5]


def test_a_decision_after_the_backup_keeps_its_reviewer(alice, payer, restore, reconcile):
    alice.say("5", conversation="c")
    backup = back_up()
    review(public_id := waiting()[0], reviewer="Rita")
    continued(alice, public_id)

    restore(backup)
    reconcile()

    [row] = rows(Approval)
    assert (row.status, row.decider_name, row.unused, payer.paid) == ("approved", "Rita", False, [5])
