"""Makes a session long in bulk, so that it can still be continued."""

import copy

from django.db import connection

from agenthost.protocol import ids
from agenthost.protocol.wire import encode
from agenthost.runtime import stored
from checkpoints_app.models import Checkpoint
from sessions_app import codec
from sessions_app.models import Item, Session, Turn
from sessions_app.scopes import across_users


def lengthen(response_id, count):
    """Repeat a session's last turn `count` times. Returns the new last response's id."""
    with across_users(write=True):
        last = Turn.objects.select_related("end_user__tenant", "session").get(response_id=response_id)
        owner, items = last.end_user.as_owner(), list(Item.objects.filter(turn=last).order_by("id"))
        size = sum(item.size for item in items)
        # The database gives the ids, which each turn's child and items need.
        turns = Turn.objects.bulk_create(
            _turn_like(owner, last, last.history_bytes + size * number) for number in range(1, count + 1)
        )
        link = "UPDATE sessions_app_turn SET parent_id = %s, line_start = %s WHERE id = %s"
        links = zip([last, *turns], turns, strict=False)
        with connection.cursor() as cursor:
            cursor.executemany(link, [(one.id, last.line_start or last.id, turn.id) for one, turn in links])
        Item.objects.bulk_create(_item_like(owner, item, turn) for turn in turns for item in items)
        changes = {"head_id": turns[-1].id} if last.moves_head else {}
        # No turn ends on these, and they only fill the table.
        if saved := Checkpoint.objects.filter(turn=last).last():
            first = last.session.checkpoint_count + 1
            Checkpoint.objects.bulk_create(
                _like(saved, turn_id=turn.id, position=at) for at, turn in enumerate(turns, first)
            )
            changes["checkpoint_count"] = last.session.checkpoint_count + count
        Session.objects.filter(id=last.session_id).update(**changes)
    return turns[-1].response_id


def _like(row, **values):
    new = copy.copy(row)
    vars(new).update(values, id=None)
    return new


def _turn_like(owner, turn, history_bytes):
    response_id = ids.new_response_id(ids.partition_of(turn.response_id))
    new = _like(turn, response_id=response_id, history_bytes=history_bytes, retry_digest=None)
    new.transcript_digest = response_id[-32:]
    for field in ("request", "ending", "state"):
        setattr(new, field, codec.stored(owner, new, field, codec.read(owner, turn, field)))
    return new


def _item_like(owner, item, turn):
    new = _like(item, turn_id=turn.id, public_id=ids.new_id(item.public_id.partition("_")[0]))
    new.body = codec.stored(owner, new, "body", encode(stored.item(owner, item) | {"id": new.public_id}))
    return new
