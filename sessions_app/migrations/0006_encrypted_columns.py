"""Renames the content columns first, so that a turn which 1.0.0 is still running writes nothing to them."""

from functools import partial

from django.core.validators import MinValueValidator
from django.db import migrations, models

from sessions_app import clock, columns
from sessions_app.columns import in_python_only
from sessions_app.models.base import EncryptedField, new_uid
from sessions_app.row_security import protect, require_scope

add, encrypted = partial(columns.add, "sessions_app"), partial(columns.encrypted, "sessions_app")
TABLES = (
    "enduser",
    "session",
    "formermetadata",
    "sharedprompt",
    "turn",
    "item",
    "approval",
    "memory",
    "eventbatch",
)
STATUSES = ("pending", "approved", "denied", "answered", "abandoned", "unknown")


def prepare(apps, editor):
    if editor.connection.vendor == "postgresql":
        editor.execute("SELECT set_config('agenthost.across_users', 'on', true)")


def primary_key():
    return models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")


class Migration(migrations.Migration):
    dependencies = [("sessions_app", "0005_fair_shares")]

    operations = [
        migrations.RunPython(prepare),
        encrypted("session", "stamp", EncryptedField()),
        encrypted("session", "metadata", EncryptedField(default=b"")),
        encrypted("formermetadata", "metadata", EncryptedField()),
        *(
            encrypted("turn", name, EncryptedField(default=b""))
            for name in ("request", "ending", "exception", "state", "handover")
        ),
        encrypted("item", "body", EncryptedField()),
        encrypted("approval", "item", EncryptedField()),
        encrypted("approval", "ref", EncryptedField()),
        encrypted("approval", "result", EncryptedField(default=b"")),
        encrypted("memory", "entry", EncryptedField()),
        encrypted("eventbatch", "frames", EncryptedField()),
        migrations.RenameField("eventbatch", "frames", "events"),
        add("enduser", "data_key", models.BinaryField(default=b""), "''"),
        add("enduser", "uid", models.CharField(default=new_uid, editable=False, max_length=32), "''"),
        *(
            add(model, "uid", models.CharField(default=new_uid, max_length=32), "''")
            for model in ("session", "formermetadata", "memory")
        ),
        add("item", "size", models.PositiveIntegerField(default=0), "0"),
        migrations.AddField("enduser", "deleted_active_at", models.DateTimeField(editable=False, null=True)),
        migrations.AddField("turn", "prompt", models.CharField(max_length=64, null=True)),
        migrations.AddField("turn", "state_checkpoint", models.PositiveBigIntegerField(null=True)),
        migrations.CreateModel(
            "SharedPrompt",
            [
                ("id", primary_key()),
                ("digest", models.CharField(max_length=64)),
                ("body", EncryptedField()),
                (
                    "end_user",
                    models.ForeignKey(
                        "sessions_app.enduser", models.DO_NOTHING, db_index=False, related_name="+"
                    ),
                ),
                (
                    "session",
                    models.ForeignKey(
                        "sessions_app.session", models.CASCADE, db_index=False, related_name="+"
                    ),
                ),
            ],
            options={
                "indexes": [models.Index(fields=["end_user"], name="shared_prompt_by_user")],
                "constraints": [
                    models.UniqueConstraint(fields=("session", "digest"), name="shared_prompt_once")
                ],
            },
        ),
        protect("sessions_app_sharedprompt"),
        require_scope(*(f"sessions_app_{table}" for table in TABLES)),
        migrations.CreateModel(
            "ClockMark",
            [
                ("id", primary_key()),
                ("at", models.DateTimeField(default=clock.now)),
                ("boot", models.CharField(blank=True, max_length=36)),
                ("uptime", models.FloatField(default=0)),
                ("doubted_since", models.DateTimeField(null=True)),
                ("doubted_at", models.DateTimeField(null=True)),
            ],
        ),
        *(
            in_python_only(model, "created_at", models.DateTimeField(default=clock.now))
            for model in ("approval", "enduser", "session", "turn")
        ),
        *(
            in_python_only(model, "created_at", models.DateTimeField(default=clock.now, editable=False))
            for model in ("apikey", "tenant")
        ),
        in_python_only("formermetadata", "replaced_at", models.DateTimeField(default=clock.now)),
        in_python_only("memory", "updated_at", models.DateTimeField(default=clock.activity)),
        in_python_only("session", "active_at", models.DateTimeField(default=clock.activity)),
        in_python_only(
            "approval",
            "status",
            models.CharField(
                choices=[(one, one.title()) for one in STATUSES], default="pending", max_length=9
            ),
        ),
        in_python_only(
            "tenant",
            "retention_days",
            models.PositiveBigIntegerField(
                blank=True,
                help_text="Delete sessions and memory once they have been idle for this many days.",
                null=True,
                validators=[MinValueValidator(1)],
            ),
        ),
    ]
