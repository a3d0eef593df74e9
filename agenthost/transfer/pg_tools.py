"""Runs PostgreSQL's client programs against the database that Django is connected to."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

from psycopg import pq
from psycopg.conninfo import make_conninfo

from agenthost.transfer import tables
from agenthost.transfer.errors import TransferError
from agenthost.transfer.tables import Database

_SECRETS = ("password", "sslpassword")


def server_version(database: Database) -> int:
    return int(tables.run(database, "SHOW server_version_num")[0][0]) // 10_000


def require(database: Database, *programs: str) -> None:
    needed = server_version(database)
    cure = f"Install version {needed} or later, which on Debian is postgresql-client-{needed}."
    for program in programs:
        if not shutil.which(program):
            raise TransferError(f"PostgreSQL's {program} is not on PATH. {cure}")
        said = subprocess.run([program, "--version"], env=_environment(database), capture_output=True)
        if not (version := re.search(rb"\(PostgreSQL\) (\d+)", said.stdout)):
            raise TransferError(f"PostgreSQL's {program} does not run. {cure}")
        if int(version[1]) < needed:
            raise TransferError(f"{program} is version {int(version[1])}, and older than the server. {cure}")


def parameters(database: Database, options: str = "") -> dict[str, Any]:
    """libpq's part of Django's connection parameters, with `options` after the user's own."""
    keywords = {option.keyword.decode() for option in pq.Conninfo.get_defaults()}
    found = {name: value for name, value in database.get_connection_params().items() if name in keywords}
    # A parameter hides PGOPTIONS, and does not add to it.
    if combined := f"{found.get('options') or os.environ.get('PGOPTIONS', '')} {options}".strip():
        found["options"] = combined
    return found


def connecting(database: Database, options: str = "") -> list[str]:
    """The arguments that name the database. Anyone on the machine can read them."""
    public = {name: value for name, value in parameters(database, options).items() if name not in _SECRETS}
    return ["--no-password", f"--dbname={make_conninfo(**public)}"]


def run(database: Database, command: list[str], failure: str) -> None:
    with _started(database, command, failure):
        pass


@contextmanager
def output_of(database: Database, command: list[str], failure: str) -> Iterator[IO[bytes]]:
    with _started(database, command, failure, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        yield process.stdout


@contextmanager
def input_of(database: Database, command: list[str], failure: str) -> Iterator[IO[bytes]]:
    is_written = False
    # A program that stops reading has failed, and its own message says why.
    with _started(database, command, failure, stdin=subprocess.PIPE) as process, suppress(BrokenPipeError):
        assert process.stdin is not None
        with process.stdin:
            yield process.stdin
        is_written = True
    if not is_written:
        raise TransferError(f"{failure}: {command[0]} ended before its input did.")


@contextmanager
def _started(
    database: Database,
    command: list[str],
    failure: str,
    stdin: int = subprocess.DEVNULL,
    stdout: int = subprocess.DEVNULL,
) -> Iterator["subprocess.Popen[bytes]"]:
    """Wait for the program after the block, and raise `failure` with its complaint unless it succeeded."""
    env = _environment(database)
    # A file, since a pipe that nobody reads would fill up and block the program.
    with tempfile.TemporaryFile() as errors:
        with subprocess.Popen(command, env=env, stdin=stdin, stdout=stdout, stderr=errors) as process:
            try:
                yield process
            except BaseException:
                process.kill()
                raise
        if process.returncode:
            errors.seek(0)
            said = " ".join(errors.read(2000).decode(errors="replace").split())
            raise TransferError(f"{failure}: {said or f'{command[0]} ended with {process.returncode}.'}")


def _environment(database: Database) -> dict[str, str]:
    given = parameters(database)
    # Without PGHOST, Debian's wrappers choose the version of a local cluster, and not the newest.
    names = {"PGPASSWORD": "password", "PGHOST": "host"}
    return os.environ | {variable: str(given[name]) for variable, name in names.items() if given.get(name)}
