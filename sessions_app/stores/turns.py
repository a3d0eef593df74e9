"""Turns, their items, and the lease under which a run may write."""

import secrets
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from django.db import IntegrityError
from django.db.models import QuerySet

from sessions_app import budget, clock, codec
from sessions_app.conf import conf
from sessions_app.models import Item, Session, Turn, item_place
from sessions_app.scopes import Owner, enter
from sessions_app.sql import branches, pages, turn_path
from sessions_app.sql.rows import insert as insert_row
from sessions_app.sql.rows import unsaved
from sessions_app.stores import sessions

# How long an Idempotency-Key counts.
KEY_SECONDS = 24 * 3600
STORED_ITEM = ("turn_id", "source", "public_id", "body")
# A history is decoded in one go, and each compressed item gives up the GIL.
_COMPRESS_ITEMS_FROM = 16 * 2**10


class LeaseLost(Exception):
    """This run no longer holds its turn, which was cancelled, deleted or taken for dead."""


def new_lease() -> int:
    return secrets.randbits(63)


def lease_deadline() -> datetime:
    return clock.now() + timedelta(seconds=conf().lease_seconds)


def check_lease(owner: Owner, turn: Turn) -> bool:
    """Begin a write on behalf of a run, or raise LeaseLost. Returns whether a legal hold applies.

    A lease is only ever taken away under the owner's lock, so it stays good until the commit.
    """
    enter(owner, with_next=True)
    if (held := turn_path.lock_with_lease(owner, turn)) is None:
        raise LeaseLost
    return held


def new(owner: Owner, session: Session, response_id: str) -> Turn:
    turn = unsaved(Turn)
    turn.end_user_id, turn.tenant_id = owner.id, owner.tenant_id
    turn.session, turn.response_id = session, response_id
    return turn


def insert(turn: Turn) -> bool:
    """False if its conversation has a running turn. The transaction then has to be rolled back."""
    try:
        insert_row(turn)
    except IntegrityError as error:
        # PostgreSQL names the constraint, and SQLite its columns.
        said = getattr(error.__cause__, "diag", None)
        if (
            said.constraint_name == "one_running_turn"
            if said
            else str(error).endswith(": sessions_app_turn.session_id")
        ):
            return False
        raise
    return True


def by_id(owner: Owner, turn_id: int) -> Turn | None:
    return turn_path.turn_by_id(owner, turn_id)


def by_response_id(owner: Owner, response_id: str) -> Turn | None:
    """The turn behind a response that the caller may still see, with its session."""
    turn = turn_path.visible_turn(owner, response_id)
    if turn:
        sessions.checked(owner, turn.session)
    return turn


def unfinished(owner: Owner) -> QuerySet[Turn]:
    return Turn.objects.of(owner).filter(lease_expires_at__isnull=False)


def visible_items(owner: Owner) -> QuerySet[Item]:
    return Item.objects.of(owner).filter(deleted=False).order_by("id")


def kept_on_branch(owner: Owner, tip_id: int) -> QuerySet[Turn]:
    return Turn.objects.of(owner).filter(id__in=turn_path.kept_ancestors(owner, tip_id))


def has_deleted_items(owner: Owner, turn_id: int) -> bool:
    return Item.objects.of(owner).filter(turn_id=turn_id, deleted=True).exists()


def branch_items(owner: Owner, tip_id: int | None) -> QuerySet[Item]:
    """The items that a child of this turn inherits, tombstones included."""
    return Item.objects.of(owner).filter(turn_id__in=turn_path.kept_ancestors(owner, tip_id)).order_by("id")


def input_items(owner: Owner, turn: Turn) -> QuerySet[Item]:
    """What this turn inherited and was sent, tombstones included."""
    rows = Item.objects.of(owner).filter(
        turn_id__in=turn_path.kept_ancestors(owner, turn.parent_id, also=turn.id)
    )
    return rows.exclude(turn_id=turn.id, source=Item.Source.AGENT).order_by("id")


def own_items(owner: Owner, turn: Turn, *sources: str) -> QuerySet[Item]:
    return visible_items(owner).filter(turn_id=turn.id, source__in=sources)


def referenced_items(owner: Owner, public_ids: Sequence[str]) -> QuerySet[Item]:
    return visible_items(owner).filter(public_id__in=public_ids, turn__session__deleted_at=None)


def add_items(owner: Owner, turn: Turn, source: str, items: Sequence[tuple[str, bytes]]) -> None:
    """Each item is a public id and JSON."""
    if not items:
        return
    rows = [
        (public_id, encode_item(owner, item_place(turn.id, source, public_id), body), len(body))
        for public_id, body in items
    ]
    turn_path.insert_items(owner, turn, source, rows)


def encode_item(owner: Owner, place: str, body: bytes) -> bytes:
    return codec.encode(owner, place, body, compress=len(body) >= _COMPRESS_ITEMS_FROM)


def opened(owner: Owner, rows: Iterable[pages.StoredItem]) -> list[bytes]:
    return [
        codec.decode(owner, item_place(turn_id, source, public_id), body)
        for turn_id, source, public_id, body in rows
    ]


def bodies(owner: Owner, items: QuerySet[Item]) -> list[bytes]:
    return opened(owner, items.values_list(*STORED_ITEM))


def counted_bodies(owner: Owner, items: QuerySet[Item]) -> list[bytes]:
    """`bodies`, once the caller's budget has room for them."""
    budget.need(sum(items.values_list("size", flat=True)))
    return bodies(owner, items)


def history_bytes(owner: Owner, tip: Turn | None) -> int:
    """The size of `history`. A turn from 1.0.0 has not recorded it, and a deletion has changed it."""
    if tip is None:
        return 0
    return (
        branches.history_bytes(owner, tip.id)
        if tip.history_bytes is None or tip.stale_since
        else tip.history_bytes
    )


def history(owner: Owner, tip_id: int | None) -> list[bytes]:
    """The items that a child of this turn inherits, as JSON."""
    return codec.decode_joined(owner, *branches.history(owner, tip_id)) if tip_id else []


def history_since(owner: Owner, tip_id: int, ancestor: branches.Ending) -> list[bytes] | None:
    found = branches.history_since(owner, tip_id, ancestor)
    return None if found is None else codec.decode_joined(owner, *found)
