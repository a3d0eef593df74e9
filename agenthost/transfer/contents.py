"""What a backup holds, and whether this host can use it."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from agenthost.runtime.schema import unknown_migration
from agenthost.transfer.errors import TransferError
from agenthost.transfer.tables import Counts
from sessions_app import keyring

KEYS = "sessions_app_sealkey"
_USAGE_USERS_ERASURES = ("sessions_app_dailyusage", "sessions_app_enduser", "agenthost_erasure")
_KINDS = {b"SQLite format 3\0": "SQLite", b"PGDMP": "PostgreSQL"}


@dataclass(frozen=True, kw_only=True)
class Contents:
    counts: Counts
    wrapped_keys: list[bytes]
    # Each as its app and its name.
    migrations: list[tuple[str, str]]
    # Where a PostgreSQL backup keeps its tables.
    schema: str = ""


def require_kind(file: Path, kind: str) -> None:
    if not file.is_file():
        raise TransferError(f"There is no file at {file}.")
    with file.open("rb") as opened:
        start = opened.read(16)
    found = next((name for magic, name in _KINDS.items() if start.startswith(magic)), None)
    if found is None:
        raise TransferError(f"{file} is not a backup. If it is compressed or encrypted, unpack it first.")
    if found != kind:
        raise TransferError(
            f"{file} is a backup of {found}, and this database is {kind}. Restore it into {found}, and then "
            "move it with `agenthost copy`."
        )


def require_usable(file: Path, contents: Contents) -> None:
    if not (contents.wrapped_keys and contents.migrations):
        raise TransferError(f"{file} is not a backup of agenthost.")
    require_known(contents.migrations, str(file))
    # Only an erasure removes a user.
    used, users, erasures = (contents.counts.get(name) for name in _USAGE_USERS_ERASURES)
    if used and not users and not erasures:
        raise TransferError(f"{file} lacks every user's rows: row-level security hid them from its dump.")
    if not secret_opens(contents.wrapped_keys):
        raise TransferError(
            f"AGENTHOST_SECRET_KEY is not the secret that {file} was written with. Set that one, or list it "
            "in AGENTHOST_SECRET_KEY_FALLBACKS."
        )


def require_known(migrations: Iterable[tuple[str, str]], what: str) -> None:
    if name := unknown_migration(migrations):
        raise TransferError(
            f"{what} is from a later version of agenthost: it has the migration {name}. Upgrade first."
        )


def secret_opens(wrapped_keys: list[bytes]) -> bool:
    try:
        for wrapped in wrapped_keys:
            keyring.open_with_secret(wrapped)
    except keyring.WrongSecret:
        return False
    return True
