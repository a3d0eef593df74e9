"""Approvals and questions, and their content. stores/decisions.py changes their status."""

import json
from collections.abc import Collection
from typing import Any

from django.db.models import Q, QuerySet

from sessions_app import clock, codec
from sessions_app.models import Approval, Turn
from sessions_app.scopes import Owner
from sessions_app.stores.actions import storable


def create(
    owner: Owner, turn: Turn, public_id: str, item: dict[str, Any], ref: Any, *, fingerprint: str, asker: Any
) -> Approval:
    row = Approval(
        end_user_id=owner.id,
        tenant_id=owner.tenant_id,
        session=turn.session,
        turn_id=turn.id,
        open_at_id=turn.id,
        public_id=public_id,
        is_question=item["type"] == "function_call",
        needs_reviewer=item.get("needs_reviewer", False),
        fingerprint=fingerprint,
    )
    row.item, row.ref = encoded(owner, row, "item", item), encoded(owner, row, "ref", ref)
    if not row.is_question:
        row.tool, row.asker = storable(item["name"]), encoded(owner, row, "asker", asker)
    row.save()
    return row


def by_ids(owner: Owner, public_ids: Collection[str]) -> dict[str, Approval]:
    if not public_ids:
        return {}
    rows = Approval.objects.of(owner).filter(public_id__in=public_ids, session__deleted_at=None)
    return {row.public_id: row for row in rows.select_related("session").order_by("id")}


def pending(owner: Owner) -> QuerySet[Approval]:
    return Approval.objects.of(owner).filter(decided_at=None, item_deleted=False)


def unsettled(owner: Owner) -> QuerySet[Approval]:
    """Those that a turn may yet act on."""
    return Approval.objects.of(owner).filter(Q(decided_at=None) | Q(unused=True))


def opened(owner: Owner, approval: Approval, field: str) -> Any:
    """The value of `item`, `ref`, `result` or `asker`. None if it is absent or deleted."""
    if getattr(approval, f"{field}_deleted", False):
        return None
    return json.loads(codec.read(owner, approval, field) or b"null")


def encoded(owner: Owner, row: Approval, field: str, value: Any) -> bytes:
    return codec.stored(owner, row, field, json.dumps(value).encode())


def tool_of(owner: Owner, row: Approval) -> str:
    """1.0.0 kept the name only in the item. Altered content must not keep an approval from being closed."""
    if row.tool or row.is_question:
        return row.tool
    try:
        return storable((opened(owner, row, "item") or {}).get("name", ""))
    except codec.Tampered:
        return ""


def leave_open(owner: Owner, turn: Turn, public_ids: Collection[str]) -> None:
    if public_ids:
        Approval.objects.of(owner).filter(public_id__in=public_ids).update(open_at_id=turn.id)


def make_due(owner: Owner, session_ids: Collection[int]) -> None:
    """Have a worker look again at the decisions that waited for another pause of these sessions."""
    if session_ids:  # Every admission calls this, and even a query that finds nothing is costly to build.
        waiting = Approval.objects.of(owner).filter(unused=True, due_at=None, session_id__in=session_ids)
        waiting.update(due_at=clock.now())


def forget_askers(owner: Owner, turn: Turn) -> None:
    """Of the approvals that this turn, which is ending, has used."""
    if turn.open_approvals:
        used = Approval.objects.of(owner).filter(public_id__in=turn.open_approvals, decided_by_id=turn.id)
        used.update(asker=b"")


def store_result(owner: Owner, turn: Turn, public_id: str, call: dict[str, Any]) -> None:
    """Keep an approved tool's result. A cancelled turn keeps its lease number, so this still lands."""
    claimed = Approval.objects.of(owner).filter(
        public_id=public_id, decided_by_id=turn.id, decided_by__lease=turn.lease, result_deleted=False
    )
    claimed.update(
        result=encoded(owner, Approval(session_id=turn.session_id, public_id=public_id), "result", call)
    )
