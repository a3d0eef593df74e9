from django.db import migrations, models

from sessions_app import columns
from sessions_app.models import EncryptedField

DECIDERS = ("user", "reviewer", "message", "expiry", "erasure", "deletion", "restore")
STATUSES = ("pending", "approved", "denied", "answered", "expired", "abandoned", "unknown")


def choices(values: tuple[str, ...]) -> list[tuple[str, str]]:
    return [(value, value.title()) for value in values]


TEXTS = {
    "tool": models.CharField(blank=True, max_length=256),
    "decider": models.CharField(blank=True, choices=choices(DECIDERS), max_length=8),
    "decider_name": models.CharField(blank=True, max_length=200),
}


class Migration(migrations.Migration):
    dependencies = [
        ("sessions_app", "0011_webhooks"),
    ]

    operations = [
        *(columns.add("sessions_app", "approval", name, field, "''") for name, field in TEXTS.items()),
        *(
            columns.add("sessions_app", "approval", name, models.BooleanField(default=False), "FALSE")
            for name in ("needs_reviewer", "unused", "not_run", "continued_by_host")
        ),
        columns.add_encrypted("sessions_app", "approval", "asker", EncryptedField(default=b"")),
        migrations.AddField("approval", "due_at", models.DateTimeField(null=True)),
        columns.in_python_only(
            "approval", "status", models.CharField(choices=choices(STATUSES), default="pending", max_length=9)
        ),
        migrations.AddIndex("approval", models.Index(fields=["public_id"], name="approval_by_public_id")),
        migrations.AddIndex(
            "approval",
            models.Index(fields=["due_at"], condition=models.Q(unused=True), name="approval_unused"),
        ),
    ]
