"""In 1.0.0, django-axes stored whatever was typed as a user name, which may have been a password."""

from typing import Any

from django.conf import settings
from django.core.management.color import no_style
from django.db import migrations

TABLES = {"axes_accessattempt", "axes_accessattemptexpiration", "axes_accessfailurelog", "axes_accesslog"}


def forget(apps: Any, schema_editor: Any) -> None:
    if getattr(settings, "ROOT_URLCONF", None) != "agenthost.urls":
        return  # A mounting project's axes is its own.
    connection = schema_editor.connection
    # By table, since a dependency on axes' migrations would fail where it is not installed.
    tables = sorted(TABLES.intersection(connection.introspection.table_names()))
    # On PostgreSQL this truncates. A DELETE would leave the rows in the table's file.
    for statement in connection.ops.sql_flush(no_style(), tables):
        schema_editor.execute(statement)


class Migration(migrations.Migration):
    dependencies = [("agenthost", "0001_initial"), ("sessions_app", "0003_close_to_old_processes")]

    operations = [migrations.RunPython(forget, migrations.RunPython.noop)]
