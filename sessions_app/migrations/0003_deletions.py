import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

from sessions_app.row_security import protect


class Migration(migrations.Migration):
    dependencies = [
        ("sessions_app", "0003_close_to_old_processes"),
    ]

    operations = [
        migrations.AddField(
            model_name="enduser",
            name="last_deletion_at",
            field=models.DateTimeField(editable=False, null=True),
        ),
        migrations.AddField(
            model_name="session",
            name="last_deletion_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="turn",
            name="notes",
            field=models.JSONField(null=True),
        ),
        migrations.AddField(
            model_name="turn",
            name="stale_since",
            field=models.DateTimeField(null=True),
        ),
        migrations.CreateModel(
            name="FormerMetadata",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("metadata", models.BinaryField()),
                ("replaced_at", models.DateTimeField(default=django.utils.timezone.now)),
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
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="sessions_app.session",
                    ),
                ),
            ],
            options={
                "indexes": [models.Index(fields=["end_user"], name="former_metadata_by_user")],
            },
        ),
        protect("sessions_app_formermetadata"),
    ]
