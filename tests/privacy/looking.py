"""Where a deleted text could still be."""

import json

from checkpoints_app import store
from checkpoints_app.models import Checkpoint
from sessions_app.scopes import across_users
from tests.governance.people import exported
from tests.support.client import ok
from tests.support.database import rows


def in_checkpoints(owner):
    """Every checkpoint of the owner, decompressed."""
    with across_users():
        saved = rows(Checkpoint, end_user_id=owner.id)
        return b"\n".join(store.load(owner, row.session_id, row.position).data for row in saved).decode(
            "latin-1"
        )


def held_on(owner):
    return json.dumps(exported(owner)) + in_checkpoints(owner)


def shown_last(model):
    return json.dumps(model.requests[-1].body)


def delete_item_with(caller, text, conversation="c"):
    items = caller.get(f"/conversations/{conversation}/items", limit=100)["data"]
    [item] = [item for item in items if text in json.dumps(item)]
    ok(caller.http.delete(f"/conversations/{conversation}/items/{item['id']}"))
