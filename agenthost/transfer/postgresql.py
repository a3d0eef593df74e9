"""Writes, reads and loads the backups of PostgreSQL, which are in pg_dump's custom format."""

from pathlib import Path

import psycopg
from psycopg import sql

from agenthost.transfer import pg_script, pg_tools, tables
from agenthost.transfer.contents import Contents
from agenthost.transfer.errors import TransferError, explained
from agenthost.transfer.tables import Counts, Database
from sessions_app import unfinished

_EVERY_USER = "-c agenthost.across_users=on"
_OTHER_SCHEMAS = "SELECT nspname FROM pg_namespace WHERE nspname <> current_schema() AND nspname !~ '^pg_'"
_OUR_FUNCTIONS = (
    "SELECT p.oid::regprocedure::text FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace"
    " WHERE nspname = current_schema() AND pg_has_role(proowner, 'USAGE')"
    " AND NOT EXISTS (SELECT FROM pg_depend WHERE objid = p.oid AND deptype = 'e')"
)


def require_direct(database: Database) -> None:
    """pg_dump can be given its scope only as it connects, and a pooler refuses or drops that."""
    cure = "Run `backup` with a DATABASE_URL that names PostgreSQL itself, and not a pooler"
    with (
        explained(f"{cure}. A connection with pg_dump's options failed"),
        psycopg.connect(**pg_tools.parameters(database, _EVERY_USER)) as trial,
    ):
        if trial.execute("SELECT current_setting('agenthost.across_users', true)").fetchone() != ("on",):
            raise TransferError(f"{cure}. This connection drops pg_dump's options.")


def dump(database: Database, draft: Path) -> Counts:
    """Write the backup, and return the counts of the snapshot that it is from."""
    with tables.transaction(database):
        [(snapshot,)] = tables.run(database, "SELECT pg_export_snapshot()")
        counts = tables.count(database)
        command = ["pg_dump", "--format=custom", "--enable-row-security", f"--snapshot={snapshot}"]
        # Content barely compresses, so more effort buys little. With none, the rows would have no checksum.
        command.append("--compress=1")
        # With --schema instead, the backup would create `public`, which a plain pg_restore fails on.
        command += [f"--exclude-schema={tables.quote(n)}" for (n,) in tables.run(database, _OTHER_SCHEMAS)]
        command += [f"--file={draft}", *pg_tools.connecting(database, _EVERY_USER)]
        pg_tools.run(database, command, "The backup failed")
    return counts


def read(database: Database, file: Path) -> Contents:
    """Unpack all of a backup, without loading it."""
    failure = f"{file} is cut short, corrupt, or from a later pg_dump"
    with pg_tools.output_of(database, ["pg_restore", "--file=-", str(file.resolve())], failure) as script:
        try:
            return pg_script.contents(script)
        except (KeyError, ValueError):
            raise TransferError(f"{failure}: its keys or its migrations cannot be read.") from None


def load(database: Database, file: Path, contents: Contents) -> None:
    """Replace the tables and leave the mark of an unfinished restore, in one transaction.

    psql gets its COMMIT only once pg_restore has succeeded, so no process's death commits a part.
    """
    if tables.run(database, "SELECT current_schema()") != [(contents.schema,)]:
        raise TransferError(
            f"{file} has its tables in the schema {contents.schema}. Create that schema, and put it first on "
            f"the search path: add ?options=-csearch_path%3D{contents.schema} to DATABASE_URL."
        )
    failure = "The restore failed"
    psql = ["psql", "--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1", "--set=VERBOSITY=terse"]
    unpack = ["pg_restore", "--file=-", "--no-owner", "--no-privileges", "--no-tablespaces"]
    unpack += [f"--schema={contents.schema}", str(file.resolve())]
    # pg_restore 17 sets this for any server, and an earlier one does not know it.
    unknown = b"SET transaction_timeout = 0;\n" if pg_tools.server_version(database) < 17 else None
    opening = _script("BEGIN", tables.UNLIMITED, *_drops(database))
    with pg_tools.input_of(database, [*psql, *pg_tools.connecting(database)], failure) as session:
        session.write(opening)
        with pg_tools.output_of(database, unpack, failure) as script:
            for table, piece in pg_script.pieces(script):
                if table or piece != unknown:
                    session.write(piece)
        # The script has emptied the search path and turned row security off, for the whole session.
        session.write(_script("RESET ALL", tables.UNLIMITED, *_checks(contents.counts)))
        session.write(_script(unfinished.statement("restore"), "COMMIT"))


def _drops(database: Database) -> list[str]:
    return [
        *(f"DROP TABLE IF EXISTS {tables.quote(name)} CASCADE" for name in tables.names(database)),
        *(f"DROP ROUTINE IF EXISTS {name} CASCADE" for (name,) in tables.run(database, _OUR_FUNCTIONS)),
    ]


def _checks(counts: Counts) -> list[str]:
    check = sql.SQL("BEGIN IF (SELECT count(*) FROM {}) <> {} THEN RAISE USING MESSAGE = {}; END IF; END")
    bodies = (
        check.format(sql.Identifier(name), rows, f"{name} does not have the backup's {rows} rows.")
        for name, rows in counts.items()
    )
    return [f"DO {sql.quote(body.as_string())}" for body in bodies]


def _script(*statements: str) -> bytes:
    return "".join(f"{statement};\n" for statement in statements).encode()
