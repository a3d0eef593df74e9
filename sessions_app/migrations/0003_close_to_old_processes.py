"""The first step of an upgrade from 1.0.0. From its commit on, a process of that release can do nothing."""

from django.db import migrations, models

from sessions_app import clock, columns, fence, rewriting


def require_room(apps, editor):
    """While 1.0.0 can still use the database."""
    keys = apps.get_model("sessions_app", "SealKey").objects.using(editor.connection.alias)
    if editor.connection.vendor == "sqlite" and keys.exists():
        rewriting.require_room()


class Migration(migrations.Migration):
    dependencies = [("sessions_app", "0002_row_security")]

    operations = [
        migrations.RunPython(require_room),
        fence.explain_missing_columns(),
        # 1.0.0 loads the whole row of a user before it reads, starts, ends or deletes anything of theirs.
        migrations.RemoveField("enduser", "tokens_day"),
        migrations.RemoveField("enduser", "tokens_used"),
        # Each action of an operator commits with an audit entry.
        fence.add_required(
            "sessions_app", "auditentry", "agent", models.CharField(blank=True, max_length=64)
        ),
        # A process or a command starts by loading the keys.
        columns.renamed(
            "sessions_app",
            "sealkey",
            "created_at",
            models.DateTimeField(db_column="made_at", default=clock.now),
        ),
    ]
