import django.db.models.deletion
from django.db import migrations, models

import sessions_app.clock
import sessions_app.models.base
from sessions_app.row_security import protect, require_scope

TABLES = ("sessions_app_storedfile", "sessions_app_filechunk", "sessions_app_fileuse")


class Migration(migrations.Migration):
    dependencies = [
        ("sessions_app", "0016_key_expiry"),
    ]

    operations = [
        migrations.CreateModel(
            name="StorageObject",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("file_id", models.CharField(max_length=37, null=True)),
                ("position", models.PositiveIntegerField()),
                ("storage", models.CharField(max_length=100)),
                ("name", models.CharField(max_length=255)),
                ("saving_until", models.DateTimeField(null=True)),
                ("subject", models.BigIntegerField(null=True)),
            ],
            options={
                "indexes": [models.Index(fields=["file_id", "position"], name="storage_object_by_file")],
            },
        ),
        migrations.CreateModel(
            name="FileChunk",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("file_id", models.CharField(max_length=37)),
                ("position", models.PositiveIntegerField()),
                ("body", sessions_app.models.base.EncryptedField()),
                (
                    "end_user",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="sessions_app.enduser",
                    ),
                ),
            ],
            options={
                "indexes": [models.Index(fields=["end_user"], name="file_chunk_by_user")],
                "constraints": [
                    models.UniqueConstraint(fields=("file_id", "position"), name="file_chunk_once")
                ],
            },
        ),
        migrations.CreateModel(
            name="FileUse",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("file_id", models.CharField(max_length=37)),
                ("session_id", models.BigIntegerField()),
                ("turn_id", models.BigIntegerField()),
                (
                    "end_user",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="sessions_app.enduser",
                    ),
                ),
            ],
            options={
                "indexes": [models.Index(fields=["end_user", "session_id"], name="file_use_by_session")],
                "constraints": [models.UniqueConstraint(fields=("file_id", "turn_id"), name="file_use_once")],
            },
        ),
        migrations.CreateModel(
            name="StoredFile",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("public_id", models.CharField(max_length=37)),
                ("purpose", models.CharField(blank=True, max_length=24)),
                ("about", sessions_app.models.base.EncryptedField(default=b"")),
                ("size", models.PositiveBigIntegerField(default=0)),
                ("complete", models.BooleanField(default=False)),
                ("session_id", models.BigIntegerField(null=True)),
                ("turn_id", models.BigIntegerField(null=True)),
                ("provisional", models.BooleanField(default=False)),
                ("tool_result", models.BooleanField(default=False)),
                ("created_at", models.DateTimeField(default=sessions_app.clock.now)),
                ("used_at", models.DateTimeField(default=sessions_app.clock.activity)),
                ("expires_at", models.DateTimeField(null=True)),
                ("deleted_at", models.DateTimeField(null=True)),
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
                "verbose_name": "file",
                "indexes": [
                    models.Index(fields=["end_user", "id"], name="file_by_user"),
                    models.Index(
                        condition=models.Q(("turn_id", None)),
                        fields=["tenant", "used_at"],
                        name="file_by_last_use",
                    ),
                    models.Index(fields=["session_id"], name="file_by_session"),
                    models.Index(
                        condition=models.Q(("provisional", True)), fields=["id"], name="file_provisional"
                    ),
                    models.Index(
                        condition=models.Q(("expires_at__isnull", False)),
                        fields=["expires_at"],
                        name="file_expiring",
                    ),
                    models.Index(
                        condition=models.Q(("deleted_at__isnull", False)),
                        fields=["deleted_at"],
                        name="file_deleted",
                    ),
                ],
                "constraints": [models.UniqueConstraint(fields=("public_id",), name="file_id_once")],
            },
        ),
        protect(*TABLES),
        require_scope(*TABLES),
    ]
