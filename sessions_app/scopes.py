"""Whose rows a piece of code may touch: one end user's, or by one named escape, everyone's."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass

from django.db import connection, transaction

from sessions_app import driver
from sessions_app.conf import conf

_across_users: ContextVar[bool] = ContextVar("agenthost_across_users", default=False)
# How long this thread's transactions wait for a lock, if not for ever.
lock_milliseconds: ContextVar[int] = ContextVar("agenthost_lock_milliseconds", default=0)


class UnscopedQuery(RuntimeError):
    """A table of user data was queried without saying whose rows are meant."""


@dataclass(frozen=True, kw_only=True)
class Owner:
    """An end user, as every store takes one. `user_id` is "" for the anonymous user."""

    id: int
    tenant_id: int
    tenant: str
    user_id: str


def set_local(name: str, value: str) -> None:
    """Set what the row-level security policies read, until this transaction ends.

    Every lock on user data comes after this, so it also has PostgreSQL end the transaction if its process
    freezes. Doing both in one statement saves a round trip.
    """
    if driver.is_postgresql():
        driver.run(f"SELECT set_config(%s, %s, true), {time_limits()}", f"agenthost.{name}", value)


def enter(owner: Owner) -> None:
    """Let the current transaction see this owner's rows, and no others."""
    set_local("end_user", str(owner.id))


def time_limits() -> str:
    """SQL that limits how long this transaction may sit idle with its locks, and wait for others'."""
    limits = {"idle_in_transaction_session_timeout": max(int(conf().lease_seconds * 1000 / 3), 1000)}
    if patience := lock_milliseconds.get():
        limits["lock_timeout"] = patience
    return ", ".join(f"set_config('{name}', '{value}', true)" for name, value in limits.items())


@contextmanager
def transaction_of(owner: Owner) -> Iterator[None]:
    """A transaction that sees only this owner's rows."""
    with transaction.atomic():
        enter(owner)
        yield


@contextmanager
def across_users(*, write: bool = False) -> Iterator[None]:
    """The escape from isolation, for operators and sweeps. Querysets must be evaluated inside it.

    On SQLite a transaction takes the one write lock, so only `write` opens one there.
    """
    outermost = not _across_users.get()
    token = _across_users.set(True)
    try:
        with transaction.atomic() if write or connection.vendor == "postgresql" else nullcontext():
            if outermost:
                set_local("across_users", "on")
            yield
            if outermost and connection.vendor == "postgresql" and connection.savepoint_ids:
                set_local("across_users", "")  # The enclosing transaction must not inherit it.
    finally:
        _across_users.reset(token)


def is_across_users() -> bool:
    return _across_users.get()
