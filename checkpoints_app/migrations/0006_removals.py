import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("checkpoints_app", "0005_prune_batches"),
        ("sessions_app", "0019_feedback"),
    ]

    operations = [
        migrations.CreateModel(
            name="Removal",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("idle_sessions", "Expired sessions"),
                            ("deleted_sessions", "Deleted sessions"),
                            ("session_checkpoints", "Checkpoints of removed sessions"),
                            ("checkpoints", "Obsolete checkpoints"),
                            ("memories", "Memories"),
                            ("actions", "Actions"),
                            ("steps", "Turns' steps"),
                            ("usage", "Days of a user's usage"),
                            ("files", "Files"),
                            ("events", "Background turns' streams"),
                            ("deliveries", "Webhook deliveries"),
                        ],
                        max_length=32,
                    ),
                ),
                ("count", models.PositiveBigIntegerField(default=0)),
                ("size", models.PositiveBigIntegerField(default=0)),
                (
                    "run",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="removals",
                        to="checkpoints_app.prunerun",
                    ),
                ),
                (
                    "tenant",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="sessions_app.tenant",
                    ),
                ),
            ],
            options={
                "indexes": [models.Index(fields=["tenant", "run"], name="removal_by_tenant")],
                "constraints": [
                    models.UniqueConstraint(fields=("run", "tenant", "kind"), name="removal_once")
                ],
            },
        ),
    ]
