"""Measures what a read costs the database, without a clock."""

from collections import Counter

import psycopg
from django.db import connection
from django.db.backends.utils import CursorWrapper

from agenthost.runtime.supervisor import supervisor
from sessions_app import cursors


async def stop_upkeep():
    await supervisor().gate.require()
    for chore in supervisor()._upkeep:
        chore.cancel()


def meter(api, monkeypatch):
    """Runs a read, and returns its statements and their work: SQLite's steps, or PostgreSQL's rows."""
    execute, spent = CursorWrapper._execute, Counter()

    def weigh(statement, parameters):
        if "sessions_app_" not in statement and "checkpoints_app_" not in statement:
            return
        spent["statements"] += 1
        cursors.flush()
        if statement.startswith(("SELECT", "WITH", "UPDATE")):
            writes = statement.startswith("UPDATE")
            run = connection.connection.execute
            if writes:
                run("SAVEPOINT weighing")
            work = (_rows_visited if cursors.is_postgresql() else _steps)(statement, parameters or ())
            if writes:
                run("ROLLBACK TO weighing")
                run("RELEASE weighing")
            spent["work"] += work
            print(work, statement[:60], "...", statement[-240:])  # Shown if the test fails.

    def weighed_execute(cursor, statement, parameters, *rest):
        weigh(statement, parameters)
        return execute(cursor, statement, parameters, *rest)

    def cost(read):
        spent.clear()
        with monkeypatch.context() as patch:
            patch.setattr(CursorWrapper, "_execute", weighed_execute)
            read()
        assert spent["work"], "Nothing was measured."
        return spent.copy()

    api.call(stop_upkeep())
    return cost


def _steps(statement, parameters):
    steps, database = [], connection.connection
    database.set_progress_handler(lambda: steps.append(1), 1)
    try:
        database.execute(statement.replace("%s", "?"), parameters).fetchall()
    finally:
        database.set_progress_handler(None, 0)
    return len(steps)


def _rows_visited(statement, parameters):
    def visited(node):
        own = sum(count for name, count in node.items() if name.startswith(("Actual Rows", "Rows Removed")))
        return max(own, 1) * node["Actual Loops"] + sum(map(visited, node.get("Plans", ())))

    cursor = psycopg.ClientCursor(connection.connection)
    [[[plan]]] = cursor.execute(f"EXPLAIN (ANALYZE, TIMING OFF, FORMAT JSON) {statement}", parameters)
    return visited(plan["Plan"])
