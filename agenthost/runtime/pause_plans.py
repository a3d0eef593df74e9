"""What a new turn does to the approvals and questions that its branch has open."""

from dataclasses import dataclass, field

from agenthost.agents.adapter import Inspection
from agenthost.agents.registry import Agent
from agenthost.protocol.errors import invalid
from agenthost.protocol.items import Item, pause_answered_by
from agenthost.runtime import pause_errors, pauses, versions
from agenthost.runtime.placement import Place
from sessions_app import clock
from sessions_app.conf import conf
from sessions_app.models import Approval, EndUser, Turn
from sessions_app.scopes import Owner
from sessions_app.stores import approvals, decisions
from sessions_app.stores.decisions import Decider, Status, Verdict


@dataclass
class Plan:
    # The request's own.
    items: list[Item]
    # They tell the turn what was decided without its client.
    host_items: list[Item] = field(default_factory=list)
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    # Reviewers' decisions that the turn acts on, and those that it only learns of.
    taken: list[Approval] = field(default_factory=list)
    dropped: list[Approval] = field(default_factory=list)

    def apply(self, owner: Owner, turn: Turn) -> None:
        approvals.make_due(owner, {one.row.session_id for one in self.verdicts.values()} - {turn.session_id})
        if not decisions.decide(owner, list(self.verdicts.values()), turn=turn):
            raise pause_errors.already_used()
        decisions.take(owner, turn, self.taken)
        decisions.drop(owner, self.dropped, Decider.MESSAGE)


def make(user: EndUser, owner: Owner, place: Place, agent: Agent, inspection: Inspection) -> Plan:
    parent, seconds, plan = place.parent, user.tenant.approval_seconds, Plan(place.items)
    open_here = approvals.by_ids(owner, (parent and parent.open_approvals) or ())
    is_stale = bool(parent and parent.stale_since)
    for item in place.items:
        if (row := place.replies.pending.get(pause_answered_by(item) or "")) is None:
            continue
        if row.public_id not in open_here:
            raise pause_errors.not_found()
        if is_stale:
            raise pause_errors.closed()
        if row.is_overdue(seconds):
            raise pause_errors.expired()
        if item.get("approve") and (
            row.needs_reviewer or approvals.tool_of(owner, row) in versions.reviewed(agent)
        ):
            raise pause_errors.needs_reviewer(row)
        if row.fingerprint != inspection.fingerprint:
            raise pause_errors.incompatible()
        if row.public_id in plan.verdicts:
            raise invalid("input", f"answers {row.public_id} twice")
        decided = Status.APPROVED if item.get("approve") else Status.DENIED
        plan.verdicts[row.public_id] = Verdict(
            row, Status.ANSWERED if row.is_question else decided, Decider.USER
        )

    answers = bool(plan.verdicts)
    moves_on = is_stale or any(item["type"] == "message" for item in place.items)
    for public_id, row in open_here.items():
        if public_id in plan.verdicts:
            continue
        if row.unused and answers:
            plan.taken.append(row)
            plan.host_items.append(pauses.decision_of(row))
        elif row.decided_at:
            if row.unused:
                others = [
                    one for one in open_here.values() if not (one.decided_at or one.is_overdue(seconds))
                ]
                _give_up_decision(owner, plan, row, others)
            plan.host_items += told_of(owner, row)
        elif moves_on or row.item_deleted or row.is_overdue(seconds):
            reason = _give_up(owner, plan, row, seconds)
            plan.host_items += [pauses.decision_item(public_id, False, reason)] if _is_visible(row) else []
        elif inspection.answers_together:
            raise (pause_errors.awaits_reviewer if row.needs_reviewer else pause_errors.incomplete)(row)

    if left := [row for public_id, row in place.left.items() if public_id not in plan.verdicts]:
        reasons = {row.public_id: _give_up(owner, plan, row, seconds) for row in left}
        plan.items = pauses.with_denials(place.items, reasons)
    return plan


def told_of(owner: Owner, row: Approval) -> list[Item]:
    """The items that say how an approval ended without this turn."""
    if not _is_visible(row):
        return []
    return [
        pauses.decision_of(row),
        *([pauses.result_item(owner, row)] if row.status == Status.APPROVED else []),
    ]


def _is_visible(row: Approval) -> bool:
    return not row.is_question and not row.item_deleted


def _give_up(owner: Owner, plan: Plan, row: Approval, seconds: int | None) -> str:
    """Returns the reason that the agent is told."""
    if row.is_overdue(seconds):
        plan.verdicts[row.public_id] = Verdict(row, Status.EXPIRED, Decider.EXPIRY)
        return pauses.EXPIRED
    if row.needs_reviewer and not row.item_deleted and not versions.is_skipped(owner, row, plan.items):
        raise pause_errors.awaits_reviewer(row)
    status = Status.ABANDONED if row.is_question else Status.DENIED
    plan.verdicts[row.public_id] = Verdict(row, status, Decider.MESSAGE)
    return pauses.SUPERSEDED


def _give_up_decision(owner: Owner, plan: Plan, row: Approval, pending: list[Approval]) -> None:
    """A yes waits for its worker as long as a queued turn would. After that the user may go on without it."""
    is_late = row.due_at and (clock.now() - row.due_at).total_seconds() > conf().queue_seconds
    if row.status == Status.APPROVED and not is_late and not versions.is_skipped(owner, row, plan.items):
        if reviewed := [one for one in pending if one.needs_reviewer]:
            raise pause_errors.awaits_reviewer(reviewed[0])
        if pending and not row.due_at:
            raise pause_errors.incomplete(pending[0])
        raise pause_errors.being_continued(row)
    row.not_run = True
    plan.dropped.append(row)
