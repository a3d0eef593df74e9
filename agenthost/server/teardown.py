"""Lets a project's test runner destroy a test database on which turns have run."""

import asyncio
from functools import partial
from typing import Any

from sessions_app.database import alias, current


def let_go_before_destroying(using: str, **_: Any) -> None:
    """For `post_migrate`, which a runner sends as it makes the database. No signal tells of its end."""
    if using == alias() and "destroy_test_db" not in vars(creation := current().creation):
        vars(creation)["destroy_test_db"] = partial(_destroy, creation.destroy_test_db)


def _destroy(destroy: Any, *args: Any, **options: Any) -> None:
    """Our connections would keep it from being dropped, and our upkeep would go on in the real database."""
    from agenthost.runtime import supervisor, turn_loop  # Late, to keep a project's start quick.
    from sessions_app import db

    if loop := turn_loop.own_if_started():
        asyncio.run_coroutine_threadsafe(supervisor.close_if_started(), loop).result()
    db.disconnect()
    destroy(*args, **options)
