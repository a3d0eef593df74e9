"""Follows up on a user's deletion. If this is cut off, the ledger's next round and the next prune do it."""

from asgiref.sync import async_to_sync

from agenthost.runtime.supervisor import supervisor
from sessions_app import db
from sessions_app.scopes import Owner, enter
from sessions_app.stores import deletion


def finish(hidden: tuple[Owner, int] | None) -> None:
    """Tell the ledger, and destroy the session that the deletion has hidden, if any."""
    async_to_sync(_finish)(hidden)


async def _finish(hidden: tuple[Owner, int] | None) -> None:
    await supervisor().gate.catch_up()
    more = True
    while hidden and more:
        more = await db.write(_purge_step, *hidden)


def _purge_step(owner: Owner, session_id: int) -> bool:
    enter(owner)
    return deletion.purge_step(owner, session_id)
