"""Follows up on a user's deletion. If this is cut off, the ledger's next round and the next prune do it."""

from asgiref.sync import async_to_sync

from agenthost.runtime import file_store
from agenthost.runtime.supervisor import supervisor
from sessions_app import db
from sessions_app.scopes import Owner, enter
from sessions_app.stores import deletion


def finish(hidden: tuple[Owner, int | None] | None) -> None:
    """Tell the ledger, and destroy the files and the session, if any, that the deletion has hidden."""
    async_to_sync(_finish)(*hidden or ())


async def _finish(owner: Owner | None = None, session_id: int | None = None) -> None:
    await supervisor().gate.catch_up()
    while owner and session_id and await db.write(_purge_step, owner, session_id):
        pass
    if owner:
        await file_store.purge(owner)


def _purge_step(owner: Owner, session_id: int) -> bool:
    enter(owner)
    return deletion.purge_step(owner, session_id)
