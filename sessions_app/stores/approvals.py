"""Approvals and questions. Each is decided once, under its owner's lock."""

import json
from collections.abc import Collection
from typing import Any

from django.db.models import QuerySet

from sessions_app import audit, clock, codec
from sessions_app.models import Approval, Turn
from sessions_app.scopes import Owner
from sessions_app.stores import usage


def create(
    owner: Owner, turn: Turn, public_id: str, item: dict[str, Any], ref: Any, *, fingerprint: str
) -> None:
    row = Approval(
        end_user_id=owner.id,
        tenant_id=owner.tenant_id,
        session_id=turn.session_id,
        turn_id=turn.id,
        open_at_id=turn.id,
        public_id=public_id,
        is_question=item["type"] == "function_call",
        fingerprint=fingerprint,
    )
    row.item, row.ref = _stored(owner, row, "item", item), _stored(owner, row, "ref", ref)
    row.save()


def by_ids(owner: Owner, public_ids: Collection[str]) -> dict[str, Approval]:
    if not public_ids:
        return {}
    rows = Approval.objects.of(owner).filter(public_id__in=public_ids, session__deleted_at=None)
    return {row.public_id: row for row in rows.select_related("session").order_by("id")}


def pending(owner: Owner) -> QuerySet[Approval]:
    return Approval.objects.of(owner).filter(decided_at=None, item_deleted=False)


def opened(owner: Owner, approval: Approval, field: str) -> Any:
    """The value of `item`, `ref` or `result`. None if it is absent or deleted."""
    if getattr(approval, f"{field}_deleted", False):
        return None
    return json.loads(codec.read(owner, approval, field) or b"null")


def claim(owner: Owner, turn: Turn, decisions: dict[str, str]) -> bool:
    """Give each approval its new status, on behalf of `turn`. False if any was no longer pending."""
    for public_id, status in decisions.items():
        undecided = Approval.objects.of(owner).filter(public_id=public_id, decided_at=None)
        if not undecided.update(status=status, decided_by_id=turn.id, decided_at=clock.now()):
            return False
    if denials := list(decisions.values()).count(Approval.Status.DENIED):
        usage.count(owner, turn.session.agent, denials=denials)
    for public_id, status in decisions.items():
        record(owner, turn.session_id, public_id, status, actor=audit.END_USER)
    return True


def note_start(owner: Owner, turn: Turn, public_ids: Collection[str]) -> None:
    """Audit that a queued turn now uses its claims, or a backup from before would run it again."""
    for public_id in public_ids:
        record(owner, turn.session_id, public_id, "used")


def close(owner: Owner, session_id: int, public_ids: Collection[str]) -> None:
    """End those that are still pending, on nobody's behalf, since their paused run is gone."""
    for public_id in public_ids:
        undecided = Approval.objects.of(owner).filter(public_id=public_id, decided_at=None)
        if undecided.update(status=Approval.Status.ABANDONED, decided_at=clock.now()):
            record(owner, session_id, public_id, "abandoned")


def release(owner: Owner, turn: Turn, public_ids: Collection[str]) -> None:
    """Make approvals that `turn` claimed pending again. Only for calls that certainly have not run."""
    claimed = Approval.objects.of(owner).filter(
        decided_by_id=turn.id, decided_by__lease=turn.lease, status=Approval.Status.APPROVED, result=b""
    )
    for public_id in public_ids:
        if claimed.filter(public_id=public_id).update(
            status=Approval.Status.PENDING, decided_by=None, decided_at=None
        ):
            record(owner, turn.session_id, public_id, "released")


def leave_open(owner: Owner, turn: Turn, public_ids: Collection[str]) -> None:
    if public_ids:
        Approval.objects.of(owner).filter(public_id__in=public_ids).update(open_at_id=turn.id)


def store_result(owner: Owner, turn: Turn, public_id: str, call: dict[str, Any]) -> None:
    """Keep an approved tool's result. A cancelled turn keeps its lease number, so this still lands."""
    claimed = Approval.objects.of(owner).filter(
        public_id=public_id, decided_by_id=turn.id, decided_by__lease=turn.lease, result_deleted=False
    )
    claimed.update(
        result=_stored(owner, Approval(session_id=turn.session_id, public_id=public_id), "result", call)
    )


def record(owner: Owner, session_id: int, public_id: str, event: str, *, actor: str = audit.SYSTEM) -> None:
    about: dict[str, Any] = {"approval": public_id, "session": session_id}
    audit.record(f"approval.{event}", actor=actor, tenant=owner.tenant, subject=owner.id, **about)


def _stored(owner: Owner, row: Approval, field: str, value: Any) -> bytes:
    return codec.stored(owner, row, field, json.dumps(value).encode())
