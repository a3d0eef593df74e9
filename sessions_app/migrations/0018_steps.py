import django.db.models.deletion
from django.db import migrations, models

import sessions_app.clock
import sessions_app.models.base
from sessions_app import columns
from sessions_app.row_security import protect, require_scope


class Migration(migrations.Migration):
    dependencies = [
        ("sessions_app", "0017_files"),
    ]

    operations = [
        # With a default, Django would rebuild the table on SQLite.
        migrations.AddField("tenant", "step_days", models.PositiveBigIntegerField(null=True)),
        columns.in_python_only(
            "tenant",
            "step_days",
            models.PositiveBigIntegerField(
                blank=True,
                default=30,
                help_text="Delete a turn's steps after this many days. With 0, none are recorded.",
                null=True,
            ),
        ),
        migrations.RunSQL("UPDATE sessions_app_tenant SET step_days = 30", migrations.RunSQL.noop),
        migrations.CreateModel(
            name="TurnSteps",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("lease", models.BigIntegerField()),
                ("body", sessions_app.models.base.EncryptedField()),
                ("prompt", models.CharField(max_length=64, null=True)),
                ("created_at", models.DateTimeField(default=sessions_app.clock.activity)),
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
                (
                    "turn",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="sessions_app.turn",
                    ),
                ),
            ],
            options={
                "verbose_name": "turn steps",
                "verbose_name_plural": "turn steps",
                "indexes": [
                    models.Index(fields=["end_user", "prompt"], name="turn_steps_by_user"),
                    models.Index(fields=["tenant", "created_at"], name="turn_steps_by_age"),
                ],
                "constraints": [models.UniqueConstraint(fields=("turn", "lease"), name="turn_steps_once")],
            },
        ),
        protect("sessions_app_turnsteps"),
        require_scope("sessions_app_turnsteps"),
    ]
