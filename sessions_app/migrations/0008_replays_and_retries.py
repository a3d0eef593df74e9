from django.db import migrations, models

from sessions_app import columns


class Migration(migrations.Migration):
    dependencies = [
        ("sessions_app", "0007_admin_indexes"),
    ]

    operations = [
        columns.add("sessions_app", "session", "replayed", models.BooleanField(default=False), "FALSE"),
        *(
            migrations.AddField("turn", f"{name}_digest", models.CharField(max_length=32, null=True))
            for name in ("transcript", "hidden", "state", "instructions", "chat", "preamble", "retry", "body")
        ),
        migrations.AddField("enduser", "last_failure_at", models.DateTimeField(editable=False, null=True)),
        migrations.AddField("turn", "awaited_until", models.DateTimeField(null=True)),
        migrations.AddIndex(
            model_name="turn",
            index=models.Index(
                condition=models.Q(("transcript_digest__isnull", False)),
                fields=["end_user", "transcript_digest"],
                name="turn_by_transcript",
            ),
        ),
        migrations.AddIndex(
            model_name="turn",
            index=models.Index(
                condition=models.Q(("retry_digest__isnull", False)),
                fields=["end_user", "retry_digest", "id"],
                name="turn_by_request",
            ),
        ),
    ]
