"""Destroys a session that its user has deleted. If this is cut off, the next prune finishes it."""

from sessions_app import db
from sessions_app.scopes import Owner, enter
from sessions_app.stores import deletion


async def purge(owner: Owner, session_id: int) -> None:
    def step() -> bool:
        enter(owner)
        return deletion.purge_step(owner, session_id)

    while await db.write(step):
        pass
