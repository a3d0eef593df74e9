from django.db import migrations, models

from sessions_app import clock
from sessions_app.models.base import EncryptedField, new_uid
from sessions_app.row_security import protect, require_scope

CURRENT = models.Q(deleted_at__isnull=True)
LISTED_BY = {"tenant": ["tenant"], "agent": ["agent"], "version": ["agent", "agent_version"]}


class Migration(migrations.Migration):
    dependencies = [
        ("sessions_app", "0018_steps"),
    ]

    operations = [
        migrations.CreateModel(
            name="Feedback",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("uid", models.CharField(default=new_uid, max_length=32)),
                ("agent", models.CharField(max_length=64)),
                ("agent_version", models.CharField(max_length=64)),
                ("rating", models.CharField(choices=[("up", "Up"), ("down", "Down")], max_length=4)),
                ("comment", EncryptedField(default=b"")),
                ("created_at", models.DateTimeField(default=clock.now)),
                ("deleted_at", models.DateTimeField(null=True)),
                (
                    "end_user",
                    models.ForeignKey(
                        "sessions_app.enduser", models.DO_NOTHING, db_index=False, related_name="+"
                    ),
                ),
                (
                    "tenant",
                    models.ForeignKey(
                        "sessions_app.tenant",
                        models.DO_NOTHING,
                        db_constraint=False,
                        db_index=False,
                        related_name="+",
                    ),
                ),
                ("turn", models.ForeignKey("sessions_app.turn", models.CASCADE, related_name="+")),
            ],
            options={
                "verbose_name_plural": "feedback",
                "constraints": [
                    models.UniqueConstraint(fields=["turn"], condition=CURRENT, name="feedback_once")
                ],
                "indexes": [
                    models.Index(fields=["end_user"], name="feedback_by_user"),
                    *(
                        models.Index(
                            fields=[*fields, "rating", "created_at"],
                            condition=CURRENT,
                            name=f"feedback_by_{name}",
                        )
                        for name, fields in {"time": [], **LISTED_BY}.items()
                    ),
                ],
            },
        ),
        protect("sessions_app_feedback"),
        require_scope("sessions_app_feedback"),
        *(
            migrations.AddIndex(
                "action",
                models.Index(
                    fields=[*fields, "started_at"],
                    condition=models.Q(outcome="failed"),
                    name=f"action_failed_by_{name}",
                ),
            )
            for name, fields in {"time": [], **LISTED_BY}.items()
        ),
    ]
