"""Sends several statements to PostgreSQL in one round trip, with libpq's pipeline mode.

psycopg's own pipeline would still run each through a cursor. Without them, a turn takes a quarter less CPU.
"""

import itertools
import select
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import psycopg
from psycopg.adapt import PyFormat, Transformer
from psycopg.pq import DiagnosticField, ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult

Rows = list[tuple[Any, ...]]
Receiver = Callable[[Rows], None]
# A statement, and the types of its parameters.
_Shape = tuple[bytes, tuple[int, ...]]

# A statement is prepared once it has run this often. With too many kinds, all are forgotten.
PREPARE_AFTER = 5
MOST_SHAPES = 500
# For names. A project's pool may hand out a connection again, with what was prepared on it.
_numbers = itertools.count()


class _Statement(NamedTuple):
    text: bytes
    values: Sequence[Any] | None = None
    types: tuple[int, ...] = ()
    formats: Sequence[int] | None = None
    binary: bool = False
    then: Receiver | None = None


_BEGIN = _Statement(b"BEGIN ISOLATION LEVEL READ COMMITTED")
_COMMIT = _Statement(b"COMMIT")
_FORGET = _Statement(b"DEALLOCATE ALL")


class Pipeline:
    """For one connection. Statements run in the order in which they were added, up to the first error."""

    def __init__(self, connection: psycopg.Connection, *, prepares: bool) -> None:
        self.connection, self._prepares = connection, prepares
        # psycopg would otherwise deallocate every prepared statement at each rollback.
        connection.prepare_threshold = None
        self._pgconn, self._values = connection.pgconn, Transformer(connection)
        self._waiting: list[_Statement] = []
        self._runs: Counter[_Shape] = Counter()
        self._names: dict[_Shape, bytes] = {}
        self._must_forget = False

    def add(
        self, statement: str, parameters: Sequence[Any], then: Receiver | None = None, binary: bool = False
    ) -> None:
        """`then` gets the statement's rows, once `send` has them."""
        values, count = self._values, len(parameters)
        dumped = values.dump_sequence(parameters, [PyFormat.AUTO] * count)
        text = _numbered(statement, count)
        self._waiting.append(_Statement(text, dumped, values.types or (), values.formats, binary, then))

    def discard(self) -> None:
        self._waiting.clear()

    def commit(self) -> None:
        """With the statements that wait. If none does, the transaction stays open."""
        if self._waiting:
            self._waiting.append(_COMMIT)
            self.send()

    def send(self) -> None:
        if not self._waiting:
            return
        try:
            receivers = self._write()
            results = self._read()
            self._pgconn.exit_pipeline_mode()
        except BaseException:
            self.connection.close()  # Nobody could tell which answers are still to come.
            raise
        for then, result in zip(receivers, results, strict=False):
            if result.status == ExecStatus.FATAL_ERROR:
                # What was to be prepared after it has not been, and a prepared one may be the cause.
                self._must_forget = bool(self._names)
                raise psycopg.errors.error_from_result(result)
            if then:
                self._values.set_pgresult(result)
                then(self._values.load_rows(0, result.ntuples, tuple))
                self._values.set_pgresult(None)

    def _write(self) -> list[Receiver | None]:
        pgconn, waiting, self._waiting = self._pgconn, self._waiting, []
        if self._must_forget or len(self._runs) > MOST_SHAPES:
            waiting.insert(0, _FORGET)
            self._runs, self._names, self._must_forget = Counter(), {}, False
        if not self.connection.autocommit and pgconn.transaction_status == TransactionStatus.IDLE:
            waiting.insert(0, _BEGIN)
        pgconn.enter_pipeline_mode()
        receivers: list[Receiver | None] = []
        for statement, values, types, formats, binary, then in waiting:
            name = self._names.get(shape := (statement, types))
            if name is None and self._prepares:
                self._runs[shape] += 1
                if self._runs[shape] > PREPARE_AFTER:
                    name = self._names[shape] = b"agenthost_%d" % next(_numbers)
                    pgconn.send_prepare(name, statement, types)
                    receivers.append(None)
            if name:
                pgconn.send_query_prepared(name, values, formats, binary)
            else:
                pgconn.send_query_params(statement, values, types, formats, binary)
            receivers.append(then)
        pgconn.pipeline_sync()
        return receivers

    def _read(self) -> list[PGresult]:
        pgconn, results = self._pgconn, list[PGresult]()
        # It reads while it writes, or each side could wait for the other to make room.
        while pgconn.flush():
            self._wait(select.POLLIN | select.POLLOUT)
        while True:
            while pgconn.is_busy():
                self._wait(select.POLLIN)
            if (result := pgconn.get_result()) is None:
                raise psycopg.OperationalError("the connection is lost")
            if (status := result.status) == ExecStatus.PIPELINE_SYNC:
                return results
            if status == ExecStatus.FATAL_ERROR:
                _raise_if_disconnected(result)
            results.append(result)
            pgconn.get_result()  # The None that ends a statement, for which libpq never waits.

    def _wait(self, events: int) -> None:
        ready = select.poll()
        ready.register(self._pgconn.socket, events)
        ready.poll()
        self._pgconn.consume_input()


def _raise_if_disconnected(error: PGresult) -> None:
    """No further result follows an error of libpq's own, or one with which the server ends the session."""
    if not error.error_field(DiagnosticField.SQLSTATE):
        raise psycopg.OperationalError(error.get_error_message())
    if error.error_field(DiagnosticField.SEVERITY_NONLOCALIZED) != b"ERROR":
        raise psycopg.errors.error_from_result(error)


@lru_cache(maxsize=MOST_SHAPES)
def _numbered(statement: str, count: int) -> bytes:
    return (statement % tuple(f"${at + 1}" for at in range(count)) if count else statement).encode()
