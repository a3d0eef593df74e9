"""Lets one process at a time migrate a database. The others wait."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from contextvars import ContextVar

from django.db import connections

from sessions_app.database import alias, current
from sessions_app.file_lock import setting_up

_LOCK = 0x61686D696772  # "ahmigr"
_is_held: ContextVar[bool] = ContextVar("agenthost_migrating", default=False)


@contextmanager
def migrating() -> Iterator[None]:
    database = current()
    with ExitStack() as stack:
        if _is_held.get():
            pass
        elif database.vendor == "postgresql":
            # In a transaction of a second connection, since a pooler does not keep a session's locks apart.
            cursor = stack.enter_context(closing(connections.create_connection(alias()))).cursor()
            cursor.execute("BEGIN ISOLATION LEVEL READ COMMITTED")
            cursor.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
            # A statement that waited would hold a snapshot, for which PostgreSQL keeps replaced rows.
            while not cursor.execute(f"SELECT pg_try_advisory_xact_lock({_LOCK})").fetchone()[0]:
                time.sleep(0.2)
        elif database.vendor == "sqlite" and not database.is_in_memory_db():  # type: ignore[attr-defined]
            stack.enter_context(setting_up(database.settings_dict["NAME"]))
        stack.callback(_is_held.reset, _is_held.set(True))
        yield
