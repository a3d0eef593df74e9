"""Prunes files that are deleted, expired, half-written, idle, or of a turn that never committed."""

from contextlib import suppress
from typing import Any

from django.db.models import Count, Exists, OuterRef, Q, QuerySet, Sum

from agenthost.governance import retention
from agenthost.runtime import file_uses, stored
from sessions_app import codec
from sessions_app.conf import conf
from sessions_app.models import EndUser, FileUse, Session, StoredFile, Tenant, Turn
from sessions_app.scopes import Owner, across_users, transaction_of
from sessions_app.stores import deletion, file_storage, files, owners, turns


def users_with_due_files() -> list[int]:
    with across_users():
        unheld = StoredFile.objects.filter(end_user__held_since=None)
        kept_by_hold = Q(complete=True, deleted_at__isnull=False, end_user__held_since__isnull=False)
        due = [
            StoredFile.objects.filter(files.gone()).exclude(kept_by_hold),
            _undecided(unheld, Turn.objects.all()),
            *(
                _idle(unheld, FileUse.objects.all(), Session.objects.all(), tenant)
                for tenant in Tenant.objects.exclude(retention_days=None)
            ),
        ]
        return sorted({one for rows in due for one in rows.values_list("end_user_id", flat=True).distinct()})


def expire(owner: Owner, *, dry_run: bool) -> tuple[int, int]:
    """Destroy the owner's due files, and return their count and size. A dry run counts the certain ones."""
    while not dry_run and _hide_batch(owner):
        deletion.pause_between_batches()
    with transaction_of(owner):
        if (user := owners.lock(owner)) is None:
            return 0, 0
        due = StoredFile.objects.of(owner).filter(files.gone() | Q(id__in=_own_idle(user)), complete=True)
        found = due.aggregate(count=Count("id"), total=Sum("size", default=0))
    if not dry_run:
        purge(owner)
    return (0, 0) if user.held_since else (found["count"], int(found["total"]))


def purge(owner: Owner) -> None:
    """Destroy the owner's hidden files, a short transaction at a time. Call it outside any transaction."""
    while True:
        with transaction_of(owner):
            more = files.purge_step(owner)
        if not more:
            break
        deletion.pause_between_batches()
    file_storage.remove_unused(subject=owner.id)


def _hide_batch(owner: Owner) -> bool:
    """True if more may be left."""
    most = max(conf().batch_size // deletion.ROWS_PER_TURN, 1)
    with transaction_of(owner):
        if (user := owners.lock(owner)) is None:
            return False
        own = StoredFile.objects.of(owner).filter(deleted_at=None)
        due, undecided = list(own.filter(files.gone()).values_list("id", flat=True)[:most]), []
        # A hold keeps an expired file hidden, and any other in sight.
        if not user.held_since:
            due += _own_idle(user)[:most]
            undecided = list(_undecided(own, Turn.objects.of(owner))[:most])
        kept = _committed(owner, undecided)
        own.filter(id__in=kept).update(provisional=False)
        files.hide(owner, id__in=[*due, *(row.id for row in undecided if row.id not in kept)])
        file_uses.after_hiding(user)
    return max(len(due), len(undecided)) >= most


def _undecided(rows: QuerySet[StoredFile], their_turns: QuerySet[Turn]) -> QuerySet[StoredFile]:
    running = their_turns.filter(id=OuterRef("turn_id"), lease_expires_at__isnull=False)
    return rows.filter(~Exists(running), provisional=True)


def _committed(owner: Owner, rows: list[StoredFile]) -> set[int]:
    """Those whose turn was kept. Of one that failed or was cancelled, those that its response cites."""
    kept: set[int] = set()
    for turn_id in {row.turn_id or 0 for row in rows}:
        its_files = [row for row in rows if row.turn_id == turn_id and row.complete]
        if turn := turns.by_id(owner, turn_id):
            with suppress(codec.Tampered):  # That is no reason to destroy anything.
                if not turn.kept:
                    said = b"".join(turns.bodies(owner, turns.own_items(owner, turn, stored.Source.AGENT)))
                    its_files = [row for row in its_files if row.public_id.encode() in said]
            kept.update(row.id for row in its_files)
    return kept


def _own_idle(user: EndUser) -> QuerySet[Any]:
    owner = user.as_owner()
    rows, uses = StoredFile.objects.of(owner), FileUse.objects.of(owner)
    idle = (
        _idle(rows, uses, Session.objects.of(owner), user.tenant)
        if user.tenant.retention_days
        else rows.none()
    )
    return idle.values_list("id", flat=True)


def _idle(
    rows: QuerySet[StoredFile], uses: QuerySet[FileUse], their_sessions: QuerySet[Session], tenant: Tenant
) -> QuerySet[StoredFile]:
    """An upload stays while a session that has read it is in use. A turn's file goes with its session."""
    since = retention.idle_since(tenant)
    active = their_sessions.filter(id=OuterRef("session_id"), active_at__gte=since, deleted_at=None)
    in_use = uses.filter(Exists(active), file_id=OuterRef("public_id"))
    return rows.filter(~Exists(in_use), tenant=tenant, turn_id=None, used_at__lt=since, deleted_at=None)
