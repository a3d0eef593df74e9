"""Opens, checks and migrates the database that `copy` writes to."""

import os
import re
import subprocess
import sys
from urllib.parse import quote

from django.db.utils import ConnectionHandler

from agenthost.transfer import emptiness, sqlite, tables
from agenthost.transfer.errors import TransferError
from agenthost.transfer.tables import Database
from sessions_app import database_urls

# The same for every name under which a server can be reached.
_IDENTITY = "SELECT pg_postmaster_start_time(), current_database(), current_schema()"


def named(url: str) -> Database:
    """This connects to nothing yet."""
    settings = database_urls.parse(url, "--to")
    if settings.get("NAME") in (None, "", ".", ":memory:"):
        raise TransferError("--to names no database. End it with a database's name, or with a file's path.")
    return ConnectionHandler({"default": settings})["default"]


def is_same(source: Database, target: Database) -> bool:
    if source.vendor != target.vendor:
        return False
    if target.vendor == "postgresql":
        return tables.run(source, _IDENTITY) == tables.run(target, _IDENTITY)
    return sqlite.file_of(target).exists() and sqlite.file_of(target).samefile(sqlite.file_of(source))


def require_empty(target: Database, command: str) -> None:
    """Call it inside `tables.transaction`. A move may go to a database that has the project's tables."""
    if table := emptiness.table_in_use(target, command, only_own=command == "move"):
        cure = "Give --to a new database." if command == "copy" else "Move only into a new database."
        raise TransferError(f"The target is not empty: see {table}. {cure}")


def migrate(target: Database, url: str) -> None:
    """In another process, since migrations and their signals write to the default database."""
    target.close()
    if target.vendor == "sqlite":
        url = f"sqlite:///{quote(str(sqlite.file_of(target)))}"  # Hosted mode takes only a full path.
    # The ledger belongs to the source's data, and must not hear of a new database.
    env = os.environ | {"DATABASE_URL": url, "AGENTHOST_LEDGER_URL": "none"}
    command = [sys.executable, "-m", "agenthost", "migrate", "--no-input"]
    done = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        said = done.stderr.strip()
        if "Traceback" in said:  # Its frames are indented, and the last error follows them.
            said = re.split(r"\n  .*\n(?=\S)", said)[-1].partition("\n")[0]
        raise TransferError(f"Cannot migrate the target: {said or f'migrate ended with {done.returncode}.'}")
