"""Takes the tables back in time under a running host."""

from django.apps import apps
from django.core.management.color import no_style
from django.db import connection

from agenthost.governance import audit_log
from agenthost.runtime.supervisor import supervisor
from sessions_app.ledger import outbox
from sessions_app.scopes import across_users
from tests.governance.people import command

MODELS = apps.get_models(include_auto_created=True)


def back_up():
    outbox.catch_up()
    with across_users(), connection.cursor() as cursor:
        saved = {}
        for model in MODELS:
            cursor.execute(f"SELECT * FROM {model._meta.db_table}")
            saved[model._meta.db_table] = cursor.fetchall()
    return saved


def restore(api, saved):
    """As the database's own tools would: row ids that were given since are given again."""
    with across_users(write=True), connection.cursor() as cursor:
        for table, values in saved.items():
            cursor.execute(f"DELETE FROM {table}")
            if values:
                cursor.executemany(
                    f"INSERT INTO {table} VALUES ({', '.join(['%s'] * len(values[0]))})", values
                )
        resets = connection.ops.sequence_reset_sql(no_style(), MODELS)
        for statement in resets or ["DELETE FROM sqlite_sequence"]:
            cursor.execute(statement)
    notice(api)


def reconcile(api):
    said = command("reconcile")
    notice(api)
    assert audit_log.verify().problem == ""
    return said


def notice(api):
    """What the host does by itself within a second."""

    async def next_round():
        await supervisor().gate.catch_up()

    api.call(next_round())
