"""How a backup, a restore or a copy says what stopped it."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

import psycopg
from django import db
from django.core.management import CommandError


class TransferError(CommandError):
    """Its message gives the cause and the cure, and holds no password or content."""


@contextmanager
def explained(what: str) -> Iterator[None]:
    """Turn a failure of a disk or a database into a message that starts with `what`."""
    try:
        yield
    except OSError as error:
        raise TransferError(f"{what}: {error.strerror or error}.") from error
    except (db.Error, sqlite3.Error, psycopg.Error) as error:
        # PostgreSQL's further lines may quote a row.
        cause = str(error).partition("\n")[0].rstrip(".")
        raise TransferError(f"{what}: {cause}.") from error
