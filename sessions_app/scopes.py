"""Whose rows a piece of code may touch: one end user's, or by one named escape, everyone's."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, partial

import psycopg
from psycopg import IsolationLevel

from sessions_app import clock, cursors
from sessions_app.conf import conf
from sessions_app.database import block, connection

_across_users: ContextVar[bool] = ContextVar("agenthost_across_users", default=False)
# How long this thread's transactions wait for a lock, if not for ever.
lock_milliseconds: ContextVar[int] = ContextVar("agenthost_lock_milliseconds", default=0)
# True on the threads that requests share, which must wait for nothing but the database.
on_shared_thread: ContextVar[bool] = ContextVar("agenthost_on_shared_thread", default=False)


class UnscopedQuery(RuntimeError):
    """A table of user data was queried without saying whose rows are meant."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Owner:
    """An end user, as every store takes one. `user_id` is "" for the anonymous user."""

    id: int
    tenant_id: int
    tenant: str
    user_id: str
    # Their own key, wrapped.
    data_key: bytes = field(repr=False)


def set_local(name: str, value: str, *, with_next: bool = False) -> None:
    """Set what the row-level security policies read, until this transaction ends.

    Every lock on user data comes after this, so it also has PostgreSQL end the transaction if its process
    freezes, and reads the clock. Doing all in one statement saves round trips.
    `with_next` saves one more, for a caller whose next statement follows at once.
    """
    if cursors.is_postgresql():
        statement = f"SELECT {clock.READING}, set_config(%s, %s, true), {transaction_settings()}"
        note = partial(clock.note, time.time())
        if with_next:
            cursors.send(statement, f"agenthost.{name}", value, then=note)
        else:
            note(cursors.fetch(statement, f"agenthost.{name}", value))


def enter(owner: Owner, *, with_next: bool = False) -> None:
    """Let the current transaction see this owner's rows, and no others."""
    set_local("end_user", str(owner.id), with_next=with_next)


def transaction_settings() -> str:
    """SQL that limits how long this transaction may idle and wait for locks, and has its commit flushed."""
    return _settings(conf().lease_seconds, lock_milliseconds.get())


@cache
def _settings(lease_seconds: float, patience: int) -> str:
    limits = {"idle_in_transaction_session_timeout": max(int(lease_seconds * 1000 / 3), 1000)}
    if patience:
        limits["lock_timeout"] = patience
    flushed = (
        "CASE current_setting('synchronous_commit') WHEN 'off'"
        " THEN set_config('synchronous_commit', 'on', true) END"
    )
    return ", ".join([*(f"set_config('{name}', '{value}', true)" for name, value in limits.items()), flushed])


@contextmanager
def atomic(level: IsolationLevel = IsolationLevel.READ_COMMITTED) -> Iterator[None]:
    """A transaction at this level, whatever the role's or the project's default.

    Code here takes a lock and then reads, so it must see what the lock's last holder wrote.
    """
    with ExitStack() as stack:
        if cursors.is_postgresql() and not connection.in_atomic_block:
            connection.ensure_connection()
            raw = connection.connection
            if raw.isolation_level != level:
                stack.callback(_set_level, raw, raw.isolation_level)
                _set_level(raw, level)
        stack.enter_context(block())
        yield


def _set_level(raw: psycopg.Connection, level: IsolationLevel | None) -> None:
    with suppress(psycopg.OperationalError):  # The connection is lost, which its next use reports.
        raw.isolation_level = level


@contextmanager
def snapshot() -> Iterator[None]:
    """Read everyone's rows as they were at one moment, without holding up any writer."""
    with ExitStack() as stack:
        if cursors.is_postgresql():
            stack.enter_context(atomic(IsolationLevel.REPEATABLE_READ))
        elif not connection.in_atomic_block:
            cursors.fetch("BEGIN DEFERRED")  # Django's own transactions take the write lock.
            stack.callback(connection.connection.rollback)
        stack.enter_context(across_users())
        if cursors.is_postgresql():
            cursors.fetch("SELECT set_config('idle_in_transaction_session_timeout', '0', true)")
        yield


@contextmanager
def transaction_of(owner: Owner) -> Iterator[None]:
    """A transaction that sees only this owner's rows."""
    with atomic():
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
        with atomic() if write or connection.vendor == "postgresql" else nullcontext():
            if outermost:
                set_local("across_users", "on")
            yield
            if outermost and connection.vendor == "postgresql" and connection.savepoint_ids:
                set_local("across_users", "")  # The enclosing transaction must not inherit it.
    finally:
        _across_users.reset(token)


def is_across_users() -> bool:
    return _across_users.get()
