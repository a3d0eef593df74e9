"""Reads the standalone service's configuration from the environment."""

import logging
import math
import os
import secrets
import tempfile
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

import environ
from django.core.exceptions import ImproperlyConfigured

from sessions_app import database_urls
from sessions_app.conf import Conf, setting_name

_MAY_BE_ZERO = (
    "drain_seconds",
    "prune_grace_seconds",
    "batch_pause_seconds",
    "event_seconds",
    "history_cache_bytes",
    "jwt_clock_skew_seconds",
    "retry_seconds",
    "rewrite_at_once_bytes",
    "rewrite_interval_seconds",
    "shutdown_delay_seconds",
)


def text(name: str) -> str:
    """A variable's value without the blanks and carriage returns that env files leave around it."""
    return os.environ.get(name, "").strip()


def listed(name: str) -> tuple[str, ...]:
    return tuple(part.strip() for part in text(name).split(",") if part.strip())


def agenthost_settings() -> dict[str, Any]:
    """Every AGENTHOST_* setting that the environment gives."""
    found: dict[str, Any] = {"AGENTHOST_MODE": "local"}
    for field in fields(Conf):
        name = setting_name(field.name)
        if text(name) and field.type in (int, float):
            found[name] = _number(name, whole=field.type is int, zero=field.name in _MAY_BE_ZERO)
        elif text(name):
            found[name] = text(name) if field.type is str else listed(name)
    if text("FOUNDRY_HOSTING_ENVIRONMENT"):
        found = {"AGENTHOST_IDENTITY": "platform", **found, "AGENTHOST_MODE": "hosted"}
    if found["AGENTHOST_MODE"] not in ("local", "hosted"):
        raise ImproperlyConfigured(f"AGENTHOST_MODE is {text('AGENTHOST_MODE')!r}. Use local or hosted.")
    if found["AGENTHOST_MODE"] == "local" or text("AGENTHOST_DATA_DIR"):
        found["AGENTHOST_DATA_DIR"] = str(_data_path())
    return found


def sqlite_file() -> Path | None:
    """Where the database is or would be, or None if it is PostgreSQL. This creates nothing."""
    url = text("DATABASE_URL")
    if url and not url.startswith("sqlite://"):
        return None
    named = Path(environ.Env.db_url_config(url)["NAME"] if url else text("AGENTHOST_DATA_DIR")).expanduser()
    if agenthost_settings()["AGENTHOST_MODE"] == "hosted" and not named.is_absolute():
        raise ImproperlyConfigured(
            "Hosted mode needs DATABASE_URL, or AGENTHOST_DATA_DIR as a full path for SQLite. Otherwise each "
            "folder that it is started in would get a database of its own."
        )
    return named if url else _data_path() / "agenthost.sqlite3"


def _data_path() -> Path:
    return Path(text("AGENTHOST_DATA_DIR") or ".agenthost").expanduser().resolve()


def data_dir() -> Path:
    path = _data_path()
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        if path.stat().st_mode & 0o077 and path.stat().st_uid == os.getuid() and not any(path.iterdir()):
            path.chmod(0o700)
    except OSError as error:
        raise ImproperlyConfigured(f"Cannot use {path}: {error.strerror}. Set AGENTHOST_DATA_DIR.") from None
    return path


def private_file(name: str) -> Path:
    """A file in the data directory that only its owner can read. SQLite's side files inherit that."""
    path = data_dir() / name
    if not path.exists():
        path.touch(0o600)
    return path


def secret_key(*, hosted: bool) -> str:
    if given := text("AGENTHOST_SECRET_KEY"):
        return given
    if hosted:
        raise ImproperlyConfigured(
            "Hosted mode needs AGENTHOST_SECRET_KEY. Make one with `openssl rand -hex 32`, and keep it safe."
        )
    path = data_dir() / "secret"
    if not path.exists():
        # Linked into place whole, so that processes that start together agree on one secret.
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
            draft.write(secrets.token_hex(32))
            draft.flush()
            os.fsync(draft.fileno())
            os.link(draft.name, path)
    return path.read_text().strip()


def database() -> dict[str, Any]:
    url, file = text("DATABASE_URL"), sqlite_file()
    return (
        database_urls.for_sqlite(private_file(file.name))
        if file and not url
        else database_urls.parse(url, "DATABASE_URL")
    )


def log_level() -> str:
    given = text("AGENTHOST_LOG_LEVEL")
    if (level := given.upper() or "INFO") not in logging.getLevelNamesMapping():
        raise ImproperlyConfigured(f"AGENTHOST_LOG_LEVEL is {given!r}. Use debug, info, warning or error.")
    return level


def _number(name: str, *, whole: bool, zero: bool) -> float:
    with suppress(ValueError):
        value = int(text(name)) if whole else float(text(name))
        if math.isfinite(value) and (value > 0 or (zero and value == 0)):
            return value
    kind = "a whole number" if whole else "a number"
    raise ImproperlyConfigured(
        f"{name} is {text(name)!r}. It must be {kind} {'from' if zero else 'above'} 0."
    )
