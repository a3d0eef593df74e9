"""The migration operations that put a table under PostgreSQL row-level security.

Migrations depend on what this writes, so a changed policy needs a new function and a new migration.
"""

from typing import Any

from django.db import migrations

_OWNER = "nullif(current_setting('agenthost.end_user', true), '')::bigint"
# The planner guesses that `=` keeps one row in 200, and would sort a whole table to list one page of it.
# It guesses that `<>` keeps nearly all, which is true of a query that is already scoped.
_ESCAPE = "CASE current_setting('agenthost.across_users', true) WHEN 'on' THEN 1 ELSE 0 END <> 0"
# A caller's own row has to be found by name before its id is known. A user id has no slash.
_BY_NAME = (
    "(SELECT name FROM sessions_app_tenant t WHERE t.id = tenant_id) || '/' || user_id"
    " = current_setting('agenthost.caller', true)"
)


def protect(*tables: str) -> migrations.RunPython:
    def apply(_: Any, editor: Any) -> None:
        for table in tables if editor.connection.vendor == "postgresql" else ():
            own = (
                f"id = {_OWNER} OR {_BY_NAME}"
                if table == "sessions_app_enduser"
                else f"end_user_id = {_OWNER}"
            )
            # FORCE, because the application's role owns the tables.
            editor.execute(f"ALTER TABLE {table} ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY")
            editor.execute(f"CREATE POLICY own_rows ON {table} USING ({_ESCAPE} OR {own})")

    def undo(_: Any, editor: Any) -> None:
        for table in tables if editor.connection.vendor == "postgresql" else ():
            editor.execute(f"DROP POLICY own_rows ON {table}")
            editor.execute(f"ALTER TABLE {table} NO FORCE ROW LEVEL SECURITY, DISABLE ROW LEVEL SECURITY")

    return migrations.RunPython(apply, undo)


_RAISING = """
    CREATE OR REPLACE FUNCTION agenthost_unscoped() RETURNS integer
    LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
    BEGIN
        RAISE insufficient_privilege USING
            MESSAGE = 'row-level security: this query does not say whose rows it means',
            HINT = 'To dump the database, run agenthost backup.';
    END $$
"""
_SCOPED_OR_RAISE = (
    "CASE WHEN current_setting('agenthost.across_users', true) = 'on' THEN 1"
    " WHEN current_setting('agenthost.end_user', true) <> ''"
    " OR current_setting('agenthost.caller', true) <> '' THEN 0 ELSE agenthost_unscoped() END <> 0"
)


def require_scope(*tables: str) -> migrations.RunPython:
    """Follows `protect`. With no scope a query then fails, where a dump or a migration would find no rows."""

    def alter(editor: Any, escape: str) -> None:
        for table in tables:
            own = (
                f"id = {_OWNER} OR {_BY_NAME}"
                if table == "sessions_app_enduser"
                else f"end_user_id = {_OWNER}"
            )
            editor.execute(f"ALTER POLICY own_rows ON {table} USING ({escape} OR {own})")

    def apply(_: Any, editor: Any) -> None:
        if editor.connection.vendor == "postgresql":
            editor.execute(_RAISING)
            alter(editor, _SCOPED_OR_RAISE)

    def undo(_: Any, editor: Any) -> None:
        if editor.connection.vendor == "postgresql":
            alter(editor, _ESCAPE)

    return migrations.RunPython(apply, undo)
