import django.db.models.deletion
from django.db import migrations, models

import sessions_app.clock
import sessions_app.models.base
from sessions_app import columns
from sessions_app.row_security import protect, require_scope

TABLES = ("sessions_app_action", "sessions_app_heldcontent")


class Migration(migrations.Migration):
    dependencies = [
        ("sessions_app", "0008_replays_and_retries"),
    ]

    operations = [
        columns.add(
            "sessions_app",
            "tenant",
            "unstored",
            models.CharField(
                choices=[
                    ("honour", "Honour: store none of its content"),
                    ("keep", "Keep: store it as any other"),
                    ("refuse", "Refuse the request"),
                ],
                default="honour",
                help_text="What a request with store: false gets.",
                max_length=6,
                verbose_name="unstored turns",
            ),
            "'honour'",
        ),
        migrations.CreateModel(
            name="Action",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("uid", models.CharField(default=sessions_app.models.base.new_uid, max_length=32)),
                ("session_id", models.BigIntegerField()),
                ("turn_id", models.BigIntegerField()),
                ("lease", models.BigIntegerField(null=True)),
                ("response_id", models.CharField(max_length=55)),
                ("agent", models.CharField(max_length=64)),
                ("agent_version", models.CharField(max_length=64)),
                ("server_label", models.CharField(max_length=256)),
                ("tool", models.CharField(max_length=256)),
                ("approval_id", models.CharField(blank=True, max_length=64)),
                ("repeatable", models.BooleanField(default=False)),
                (
                    "outcome",
                    models.CharField(
                        choices=[("completed", "Completed"), ("failed", "Failed"), ("unknown", "Unknown")],
                        default="unknown",
                        max_length=9,
                    ),
                ),
                ("started_at", models.DateTimeField(default=sessions_app.clock.now)),
                ("finished_at", models.DateTimeField(null=True)),
                (
                    "end_user",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="sessions_app.enduser",
                    ),
                ),
                (
                    "tenant",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="sessions_app.tenant",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(fields=["end_user", "id"], name="action_by_user"),
                    models.Index(fields=["tenant", "id"], name="action_by_tenant"),
                    models.Index(fields=["tenant", "started_at"], name="action_by_age"),
                    models.Index(fields=["session_id"], name="action_by_session"),
                ],
                "constraints": [models.UniqueConstraint(fields=("turn_id", "uid"), name="action_once")],
            },
        ),
        migrations.CreateModel(
            name="HeldContent",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("request", sessions_app.models.base.EncryptedField()),
                ("input", sessions_app.models.base.EncryptedField()),
                ("output", sessions_app.models.base.EncryptedField(default=b"")),
                ("exception", sessions_app.models.base.EncryptedField(default=b"")),
                (
                    "end_user",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="sessions_app.enduser",
                    ),
                ),
                (
                    "turn",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="sessions_app.turn"
                    ),
                ),
            ],
            options={
                "indexes": [models.Index(fields=["end_user"], name="held_content_by_user")],
            },
        ),
        protect(*TABLES),
        require_scope(*TABLES),
    ]
