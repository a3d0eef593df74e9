from django.db import migrations, models

from sessions_app import columns

ASSIGNED, FAILED = ~models.Q(agent=""), models.Q(status="failed")


class Migration(migrations.Migration):
    dependencies = [
        ("sessions_app", "0019_feedback"),
    ]

    operations = [
        columns.add("sessions_app", "turn", "changed_memory", models.BooleanField(default=False), "FALSE"),
        migrations.AddIndex(
            "turn", models.Index(fields=["session"], condition=FAILED, name="turn_failed_by_session")
        ),
        migrations.AddIndex("session", models.Index(fields=["active_at"], name="session_by_time")),
        migrations.AddIndex(
            "session",
            models.Index(fields=["agent", "active_at"], condition=ASSIGNED, name="session_by_agent"),
        ),
    ]
