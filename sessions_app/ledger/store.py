"""The ledger's one table. Only this file talks to its database, and never for longer than a moment."""

import logging
import os
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple

from django.core.exceptions import ImproperlyConfigured
from django.db import Error
from django.db.utils import ConnectionHandler

from sessions_app import database_urls
from sessions_app.conf import conf
from sessions_app.database import connection

logger = logging.getLogger("agenthost.ledger")
FILE = "ledger.sqlite3"
ANSWER_SECONDS = 3
_CREATE = """
    CREATE TABLE IF NOT EXISTS agenthost_ledger (
        database_id varchar(32) NOT NULL, position bigint NOT NULL, number bigint NOT NULL,
        mac varchar(72) NOT NULL, facts text NOT NULL, PRIMARY KEY (database_id, position))
"""


class LedgerDown(Exception):
    def __init__(self) -> None:
        super().__init__("The ledger does not answer. Check AGENTHOST_LEDGER_URL and its server.")


class Entry(NamedTuple):
    position: int
    # Those of its audit entry.
    number: int
    mac: str
    # Encrypted, in hexadecimal. Empty if there is nothing to replay.
    facts: str


def configured() -> dict[str, Any] | None:
    """Django's settings for the ledger's database, or None if there is none."""
    url, own = conf().ledger_url, connection.settings_dict
    if url.lower() == "none":
        return None
    if url:
        found = database_urls.parse(url, "AGENTHOST_LEDGER_URL")
        if all(str(found.get(key) or "") == str(own[key] or "") for key in ("HOST", "PORT", "NAME")):
            raise ImproperlyConfigured("AGENTHOST_LEDGER_URL must name another database than DATABASE_URL.")
        return found
    if connection.vendor == "postgresql" and conf().hosted:
        raise ImproperlyConfigured(
            "Hosted mode on PostgreSQL needs AGENTHOST_LEDGER_URL: a second database, which keeps a restore "
            "from undoing erasures, revocations and approvals. To do without, set it to none."
        )
    is_file = connection.vendor == "sqlite" and not connection.is_in_memory_db()  # type: ignore[attr-defined]
    folder = conf().data_dir or (Path(own["NAME"]).parent if is_file else None)
    return database_urls.for_sqlite(Path(folder, FILE)) if folder else None


def newest(database_id: str, limit: int, before: int = 2**62) -> list[Entry]:
    found = _session.run(
        "SELECT position, number, mac, facts FROM agenthost_ledger WHERE database_id = %s AND position < %s"
        " ORDER BY position DESC LIMIT %s",
        [database_id, before, limit],
    )
    return [Entry(*row) for row in found]


def append(database_id: str, entries: Sequence[Entry]) -> None:
    """A position that another process has filled meanwhile is left as it is."""
    _session.run(
        f"INSERT INTO agenthost_ledger VALUES {', '.join(['(%s, %s, %s, %s, %s)'] * len(entries))}"
        " ON CONFLICT DO NOTHING",
        [value for entry in entries for value in (database_id, *entry)],
    )


class _Session:
    """One connection on one thread, so that a ledger that hangs can hold up nothing else."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[tuple[Future[list[Any]], dict[str, Any], str, list[Any]]] = SimpleQueue()
        self._thread = threading.Thread(target=self._work, name="agenthost-ledger", daemon=True)
        self._starting = threading.Lock()
        self._busy_since: float | None = None
        self._settings: dict[str, Any] = {}
        self._database: Any = None
        self._was_down = False

    def run(self, statement: str, parameters: list[Any]) -> list[Any]:
        settings, busy_since = configured(), self._busy_since
        assert settings is not None
        with self._starting:
            if self._thread.ident is None:
                self._thread.start()
        future: Future[list[Any]] = Future()
        self._jobs.put((future, settings, statement, parameters))
        try:
            rows = future.result(
                0 if busy_since and time.monotonic() - busy_since > ANSWER_SECONDS else ANSWER_SECONDS
            )
        except (Error, OSError) as error:
            future.cancel()
            if not self._was_down:
                logger.warning("%s It said: %s", LedgerDown(), str(error).partition("\n")[0] or "nothing")
            self._was_down = True
            raise LedgerDown from None
        self._was_down = False
        return rows

    def _work(self) -> None:
        while True:
            future, *job = self._jobs.get()
            if future.set_running_or_notify_cancel():
                self._busy_since = time.monotonic()
                try:
                    future.set_result(self._execute(*job))  # type: ignore[arg-type]
                except Exception as error:
                    future.set_exception(error)
                self._busy_since = None

    def _execute(self, settings: dict[str, Any], statement: str, parameters: list[Any]) -> list[Any]:
        is_sqlite = "sqlite" in settings["ENGINE"]
        # A file is opened each time, since it may have been replaced.
        if self._database and (is_sqlite or settings != self._settings):
            self._close()
        was_connected = self._database is not None
        try:
            if not was_connected:
                self._connect(settings, is_sqlite)
            with self._database.cursor() as cursor:
                cursor.execute(statement, parameters)
                return list(cursor.fetchall()) if cursor.description else []
        except Error:
            self._close()
            if was_connected:  # It may only have gone stale.
                return self._execute(settings, statement, parameters)
            raise

    def _connect(self, settings: dict[str, Any], is_sqlite: bool) -> None:
        self._settings, own = settings, dict(settings)
        if is_sqlite:
            own["OPTIONS"] = {"timeout": ANSWER_SECONDS}  # With no write-ahead log, it is a single file.
            if not Path(own["NAME"]).exists():
                Path(own["NAME"]).touch(0o600)
        self._database = ConnectionHandler({"default": own})["default"]
        with self._database.cursor() as cursor:
            cursor.execute(_CREATE)

    def _close(self) -> None:
        database, self._database = self._database, None
        if database:
            database.close()


def _start_afresh() -> None:
    """A forked child has no thread, and must not share its parent's connection."""
    global _session
    _session = _Session()


_session = _Session()
os.register_at_fork(after_in_child=_start_afresh)
