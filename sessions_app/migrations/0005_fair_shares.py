from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("sessions_app", "0004_earlier_deletions"),
    ]

    operations = [
        migrations.CreateModel(
            name="Ballast",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("data", models.CharField(max_length=1048576)),
            ],
        ),
        migrations.CreateModel(
            name="Heartbeat",
            fields=[
                ("name", models.CharField(max_length=255, primary_key=True, serialize=False)),
                ("seen_at", models.DateTimeField()),
            ],
        ),
        migrations.RemoveIndex(
            model_name="session",
            name="session_by_user",
        ),
        migrations.AddField(
            model_name="enduser",
            name="page_ends",
            field=models.JSONField(editable=False, null=True),
        ),
        migrations.AddField(
            model_name="memory",
            name="folder",
            field=models.CharField(max_length=64, null=True),
        ),
        migrations.AddField(
            model_name="turn",
            name="history_bytes",
            field=models.PositiveBigIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="turn",
            name="line_start",
            field=models.BigIntegerField(null=True),
        ),
        migrations.AddIndex(
            model_name="approval",
            index=models.Index(
                condition=models.Q(("decided_at__isnull", True)),
                fields=["end_user", "session"],
                name="approval_waiting_by_session",
            ),
        ),
        migrations.AddIndex(
            model_name="memory",
            index=models.Index(fields=["end_user", "agent", "folder", "id"], name="memory_by_folder"),
        ),
        migrations.AddIndex(
            model_name="memory",
            index=models.Index(fields=["end_user", "agent", "id"], name="memory_in_order"),
        ),
        migrations.AddIndex(
            model_name="session",
            index=models.Index(fields=["end_user", "kind", "active_at"], name="session_by_user_activity"),
        ),
        migrations.AddIndex(
            model_name="turn",
            index=models.Index(fields=["session", "id"], name="turn_in_order"),
        ),
    ]
