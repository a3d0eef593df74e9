import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("sessions_app", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="PruneRun",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("started_at", models.DateTimeField(db_index=True, default=django.utils.timezone.now)),
                ("finished_at", models.DateTimeField(null=True)),
                ("scheduled", models.BooleanField()),
                ("checkpoints_deleted", models.PositiveBigIntegerField(default=0)),
                ("sessions_expired", models.PositiveBigIntegerField(default=0)),
                ("bytes_freed", models.PositiveBigIntegerField(default=0)),
            ],
        ),
        migrations.CreateModel(
            name="Checkpoint",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("position", models.PositiveBigIntegerField()),
                ("parent", models.PositiveBigIntegerField(null=True)),
                ("version", models.PositiveBigIntegerField()),
                ("bases", models.JSONField(default=list)),
                ("codec", models.CharField(max_length=64)),
                ("label", models.CharField(blank=True, max_length=100)),
                ("size", models.PositiveBigIntegerField()),
                ("stored_size", models.PositiveBigIntegerField()),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("payload", models.BinaryField()),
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
                    "session",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="checkpoints",
                        to="sessions_app.session",
                    ),
                ),
                (
                    "turn",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="checkpoints",
                        to="sessions_app.turn",
                    ),
                ),
            ],
            options={
                "indexes": [models.Index(fields=["end_user"], name="checkpoint_by_user")],
                "constraints": [
                    models.UniqueConstraint(fields=("session", "position"), name="checkpoint_order")
                ],
            },
        ),
    ]
