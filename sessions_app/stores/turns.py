"""Turns, their items, and the lease under which a run may write."""

import secrets
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import Any

from django.db.models import QuerySet
from django.db.models.expressions import RawSQL
from django.utils import timezone

from sessions_app.conf import conf
from sessions_app.models import Item, Turn
from sessions_app.scopes import Owner, enter
from sessions_app.stores import owners, sessions

_BRANCH = """
    WITH RECURSIVE branch(id, parent_id, kept) AS (
        SELECT id, parent_id, kept FROM sessions_app_turn WHERE id = %s AND end_user_id = %s
        UNION ALL
        SELECT t.id, t.parent_id, t.kept FROM sessions_app_turn t JOIN branch ON t.id = branch.parent_id
    )
    SELECT id FROM branch WHERE kept
"""


class LeaseLost(Exception):
    """This run no longer holds its turn, which was cancelled, deleted or taken for dead."""


def new_lease() -> int:
    return secrets.randbits(63)


def lease_deadline() -> datetime:
    return timezone.now() + timedelta(seconds=conf().lease_seconds)


def hold(owner: Owner, turn: Turn) -> bool:
    """Begin a write on behalf of a run, or raise LeaseLost. Returns whether a legal hold applies.

    A lease is only ever taken away under the owner's lock, so it stays good until the commit.
    """
    enter(owner)
    user = owners.lock(owner)
    leased = Turn.objects.of(owner).filter(id=turn.id, lease=turn.lease, status=Turn.Status.IN_PROGRESS)
    if user is None or user.erasing or not leased.exists():
        raise LeaseLost
    return user.held_since is not None


def by_id(owner: Owner, turn_id: int) -> Turn | None:
    return Turn.objects.of(owner).filter(id=turn_id).select_related("session").first()


def by_response_id(owner: Owner, response_id: str) -> Turn | None:
    """The turn behind a response that the caller may still see, with its session."""
    rows = Turn.objects.of(owner).filter(response_id=response_id, ran=True, stored=True, deleted_at=None)
    turn = rows.filter(session__deleted_at=None).select_related("session").first()
    if turn:
        sessions.checked(owner, turn.session)
    return turn


def unfinished(owner: Owner) -> QuerySet[Turn]:
    return Turn.objects.of(owner).filter(lease_expires_at__isnull=False)


def update(owner: Owner, turn: Turn, **values: Any) -> None:
    Turn.objects.of(owner).filter(id=turn.id).update(**values)


def add_items(owner: Owner, turn: Turn, source: str, items: Iterable[tuple[str, bytes]]) -> None:
    Item.objects.of(owner).bulk_create(
        Item(end_user_id=owner.id, turn_id=turn.id, public_id=public_id, body=body, source=source)
        for public_id, body in items
    )


def visible_items(owner: Owner) -> QuerySet[Item]:
    return Item.objects.of(owner).filter(deleted=False).order_by("id")


def branch_items(owner: Owner, tip_id: int | None) -> QuerySet[Item]:
    """The items that a child of this turn inherits, tombstones included."""
    return Item.objects.of(owner).filter(turn_id__in=RawSQL(_BRANCH, [tip_id, owner.id])).order_by("id")


def input_items(owner: Owner, turn: Turn) -> QuerySet[Item]:
    """What this turn inherited and was sent, tombstones included."""
    rows = Item.objects.of(owner).filter(
        turn_id__in=RawSQL(f"{_BRANCH} UNION SELECT %s", [turn.parent_id, owner.id, turn.id])
    )
    return rows.exclude(turn_id=turn.id, source=Item.Source.AGENT).order_by("id")


def own_items(owner: Owner, turn: Turn, *sources: str) -> QuerySet[Item]:
    return visible_items(owner).filter(turn_id=turn.id, source__in=sources)


def referenced_items(owner: Owner, public_ids: Sequence[str]) -> QuerySet[Item]:
    return visible_items(owner).filter(public_id__in=public_ids, turn__session__deleted_at=None)


def bodies(items: QuerySet[Item]) -> list[bytes]:
    return [bytes(body) for body in items.values_list("body", flat=True)]


def history(owner: Owner, tip_id: int | None) -> list[bytes]:
    return bodies(branch_items(owner, tip_id).filter(deleted=False)) if tip_id else []
