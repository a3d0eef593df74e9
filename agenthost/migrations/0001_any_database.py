"""1.0.0's first migration, less its constraint on the accounts' table, which may be in another database."""

from importlib import import_module

from django.conf import settings
from django.db import migrations

released = import_module("agenthost.migrations.0001_initial").Migration


def leave_out_constraint(apps, editor):
    accounts = apps.get_model(settings.AUTH_USER_MODEL)._meta.db_table
    editor.deferred_sql[:] = [sql for sql in editor.deferred_sql if not sql.references_table(accounts)]


class Migration(migrations.Migration):
    initial = True
    replaces = [("agenthost", "0001_initial")]
    dependencies = released.dependencies

    operations = [*released.operations, migrations.RunPython(leave_out_constraint, migrations.RunPython.noop)]
