"""Runs written SQL through Django's cursor wrapper, so that its errors, logging and instrumentation apply."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, lru_cache
from typing import Any

import psycopg
from django.db.backends.sqlite3.base import SQLiteCursorWrapper

from sessions_app.database import connection, current
from sessions_app.pipeline import Pipeline, Receiver, Rows

_pipeline: ContextVar[Pipeline | None] = ContextVar("agenthost_pipeline", default=None)


def fetch(statement: str, *parameters: Any, binary: bool = False) -> Rows:
    """The statement's rows, if it has any. Without `binary`, PostgreSQL's bytes double in size."""
    rows: Rows = []
    _run(statement, parameters, rows.extend, binary=binary, may_wait=False)
    return rows


def send(statement: str, *parameters: Any, then: Receiver | None = None) -> None:
    """Inside `pipelined`, it waits for the next statement or the commit, which then raises its error."""
    _run(statement, parameters, then, binary=False, may_wait=True)


@contextmanager
def pipelined(pipeline: Pipeline) -> Iterator[None]:
    """Around a whole transaction. Statements that still wait at its end are never run."""
    database: Any = current()
    token = _pipeline.set(pipeline)
    database.execute_wrappers.append(_keep_order)
    try:
        yield
    finally:
        database.execute_wrappers.remove(_keep_order)
        _pipeline.reset(token)
        pipeline.discard()


def flush() -> None:
    """Run the statements that wait."""
    if pipeline := _pipeline.get():
        with current().wrap_database_errors:
            pipeline.send()


@cache
def is_postgresql() -> bool:
    return connection.vendor == "postgresql"


def _run(
    statement: str, parameters: Sequence[Any], then: Receiver | None, *, binary: bool, may_wait: bool
) -> None:
    database: Any = current()
    if database.connection is None:
        database.ensure_connection()
    raw, pipeline, is_logged = database.connection, _pipeline.get(), database.queries_logged
    if pipeline and pipeline.connection is raw and not is_logged:
        inner: Any = _PipelineCursor(pipeline, then, binary, may_wait and database.in_atomic_block)
        database.make_cursor(inner).execute(statement, parameters or None)
        return
    # Django's own inner cursors rewrite a statement each time.
    inner = (psycopg.Cursor if is_postgresql() else _SqliteCursor)(raw)
    if binary and is_postgresql():
        inner.format = psycopg.pq.Format.BINARY
    (database.make_debug_cursor if is_logged else database.make_cursor)(inner).execute(
        statement, parameters or None
    )
    if then:
        with database.wrap_database_errors:
            then([] if is_postgresql() and inner.rownumber is None else inner.fetchall())


def _keep_order(execute: Callable[..., Any], sql: str, params: Any, many: bool, context: Any) -> Any:
    """The ORM's statements come after those that wait."""
    if type(context["cursor"].cursor) is not _PipelineCursor:
        flush()
    return execute(sql, params, many, context)


class _PipelineCursor:
    __slots__ = ("_binary", "_may_wait", "_pipeline", "_then", "connection")
    # For a project's execute wrappers. This is how a cursor says that it does not know.
    rowcount, description = -1, None

    def __init__(self, pipeline: Pipeline, then: Receiver | None, binary: bool, may_wait: bool) -> None:
        self._pipeline, self._then, self._binary, self._may_wait = pipeline, then, binary, may_wait
        self.connection = pipeline.connection

    def execute(self, statement: str, parameters: Sequence[Any] = ()) -> None:
        self._pipeline.add(statement, parameters, self._then, self._binary)
        if not self._may_wait:
            self._pipeline.send()


class _SqliteCursor(SQLiteCursorWrapper):
    @staticmethod
    @lru_cache
    def convert_query(query: str, param_names: None = None) -> str:
        return query.replace("%s", "?")
