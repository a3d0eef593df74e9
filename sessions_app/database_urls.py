"""From a database's URL to Django's settings for it."""

from pathlib import Path
from typing import Any

import environ
from django.core.exceptions import ImproperlyConfigured
from psycopg import IsolationLevel

# secure_delete overwrites what is deleted. sessions_app/wal.py says why SQLite may not checkpoint by itself.
WAL_BYTES = 4 * 2**20
SQLITE_PRAGMAS = (
    "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA secure_delete=ON; "
    f"PRAGMA wal_autocheckpoint=0; PRAGMA journal_size_limit={WAL_BYTES}"
)
SQLITE_OPTIONS = {"init_command": SQLITE_PRAGMAS, "transaction_mode": "IMMEDIATE", "timeout": 20}
# A server that has vanished must fail a request, not hold a shared thread for minutes.
POSTGRESQL_OPTIONS = {
    "connect_timeout": 5,
    "tcp_user_timeout": 15_000,
    "fallback_application_name": "agenthost",
}


def parse(url: str, name: str) -> dict[str, Any]:
    """`name` is what errors call the URL."""
    if not url.startswith(("postgres://", "postgresql://", "sqlite://")):
        raise ImproperlyConfigured(f"{name} must start with postgresql:// or sqlite://.")
    try:
        found: dict[str, Any] = environ.Env.db_url_config(url)
    except ValueError:
        raise ImproperlyConfigured(
            f"{name} cannot be read. Check its port, and percent-encode its password."
        ) from None
    if url.startswith("sqlite"):
        return for_sqlite(Path(found["NAME"]).expanduser())
    found["OPTIONS"] = (
        POSTGRESQL_OPTIONS | found.get("OPTIONS", {}) | {"isolation_level": IsolationLevel.READ_COMMITTED}
    )
    return found


def for_sqlite(file: Path) -> dict[str, Any]:
    return {"ENGINE": "django.db.backends.sqlite3", "NAME": str(file), "OPTIONS": dict(SQLITE_OPTIONS)}
