"""Applies what the ledger has and a restored database lacks.

The database carries a mark meanwhile, so it serves nothing, and a run that was cut off goes on where it was.
"""

from agenthost.governance import erasure, receipts, replaying
from agenthost.governance.errors import Refused
from agenthost.runtime import commit, failures
from sessions_app import audit, keyring, unfinished
from sessions_app.database import connection
from sessions_app.ledger import outbox, store
from sessions_app.ledger.outbox import Fact
from sessions_app.ledger.store import Entry
from sessions_app.models import Approval, AuditEntry, Turn
from sessions_app.scopes import Owner, across_users, transaction_of
from sessions_app.stores import approvals, decisions, owners, turns
from sessions_app.stores.decisions import Decider, Status, Verdict

NOT_REPLAYED = (
    "Not replayed: the erasures, deletions, holds, suspensions, revoked keys and roles, renames, removed "
    "webhooks, deleted accounts, reset passwords, and changes of policy that came after the backup. "
    "Repeat them from your own records."
)


def reconcile(*, actor: str) -> list[str]:
    """Returns what to tell the operator."""
    try:
        return _reconcile(actor)
    except store.LedgerDown as error:
        raise Refused(503, "ledger_down", f"{error} If it is lost for good, name a new one.") from None


def _reconcile(actor: str) -> list[str]:
    mark = unfinished.find(connection)
    if mark and mark.command in ("copy", "move"):
        raise Refused(
            409,
            "unfinished_copy",
            f"`agenthost {mark.command}` into this database was cut off. Run it again.",
        )
    lacking, shared = outbox.lacking() if store.configured() else ([], None)
    if not mark and not lacking and (shared or (store.configured() and not AuditEntry.objects.exists())):
        return ["The database has all that its ledger has."]
    facts = outbox.unapplied(_facts(lacking))
    with connection.cursor() as cursor:
        cursor.execute(unfinished.statement("reconcile"))
    mark = unfinished.find(connection)
    assert mark is not None

    if lacking:
        audit.record_gap(max(entry.number for entry in lacking), actor=actor)
    notes = [f"Ended {ended} turns that were unfinished in the backup."] if (ended := _end_turns()) else []
    notes += _replay(facts, actor)
    # A ledger that stops short of the backup cannot say what came after it.
    is_covered = bool(lacking or (shared and shared.number >= mark.head))
    if is_covered:
        notes.append(f"Replayed the ledger: {len(facts)} facts came after the backup.")
    else:
        why = "The ledger does not reach this backup" if store.configured() else "There is no ledger"
        notes += [f"{why}, so {_close_approvals(actor)} open approvals were closed.", NOT_REPLAYED]
    erasure.resume(defer=True)
    receipts.finish()
    audit.record(mark.command, actor=actor, replayed=len(facts), ledger=is_covered)
    if lacking:
        outbox.rejoin(lacking[-1], shared)
    unfinished.clear(connection)
    outbox.catch_up()
    return notes


def _facts(entries: list[Entry]) -> list[Fact]:
    facts: dict[str, Fact] = {}
    for entry in entries:
        try:
            fact = outbox.opened(entry) if entry.facts else None
        except keyring.Tampered:
            message = (
                f"Entry {entry.position} of the ledger was altered. To go on without it, name a new ledger."
            )
            raise Refused(409, "ledger_altered", message) from None
        if fact and fact.action == "approval.released":  # Its tool certainly did not run.
            facts.pop(fact.details["approval"], None)
        elif fact and fact.action in replaying.REPLAYS:
            facts.setdefault(fact.details.get("approval", fact.mac), fact)
    return list(facts.values())


def _replay(facts: list[Fact], actor: str) -> list[str]:
    notes = []
    for fact in facts:
        where = fact.tenant and f" in {fact.tenant}"
        about = f"Not replayed: {fact.action} of {fact.at:%Y-%m-%d %H:%M}{where}."
        try:
            replaying.REPLAYS[fact.action](fact)
        except replaying.Missing:
            notes.append(f"{about} Its user came after the backup.")
        except Refused as refusal:
            notes.append(f"{about} {refusal.message}")
        audit.record(
            outbox.REPLAY, actor=actor, tenant=fact.tenant, subject=fact.subject, **fact.as_details()
        )
    return notes


def _end_turns() -> int:
    """They may have run to their end since, and must not do so again."""
    count = 0
    for owner in _owners_of(Turn, lease_expires_at__isnull=False):
        with transaction_of(owner):
            for turn in turns.unfinished(owner).select_related("session") if owners.lock(owner) else ():
                commit.abort(owner, turn, failures.RESTORED)
                count += 1
    return count


def _close_approvals(actor: str) -> int:
    count = 0
    for owner in _owners_of(Approval, decided_at=None) | _owners_of(Approval, unused=True):
        with transaction_of(owner):
            owners.lock(owner)
            rows = approvals.unsettled(owner)
            count += rows.filter(unused=True).update(unused=False, due_at=None, asker=b"")
            closed = [Verdict(row, Status.UNKNOWN, Decider.RESTORE) for row in rows.select_related("session")]
            decisions.decide(owner, closed, actor=actor)
            count += len(closed)
    return count


def _owners_of(model: type[Turn] | type[Approval], **which: object) -> set[Owner]:
    with across_users():
        rows = model.objects.filter(**which).select_related("end_user__tenant").only(*owners.FIELDS)
        return {owners.of_row(row) for row in rows}
