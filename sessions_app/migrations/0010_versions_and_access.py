from django.core.validators import MinValueValidator
from django.db import migrations, models

from sessions_app import columns


class Migration(migrations.Migration):
    dependencies = [
        ("sessions_app", "0009_action_record"),
    ]

    operations = [
        columns.add(
            "sessions_app", "turn", "agent_version", models.CharField(default="1", max_length=64), "'1'"
        ),
        migrations.AddField(
            "tenant",
            "agents",
            models.JSONField(blank=True, help_text="The only agents that it may use.", null=True),
        ),
        migrations.AddField("tenant", "renames", models.JSONField(editable=False, null=True)),
        migrations.AddField(
            "tenant",
            "approval_seconds",
            models.PositiveBigIntegerField(
                blank=True,
                help_text="An approval can no longer be approved once it has waited this many seconds.",
                null=True,
                validators=[MinValueValidator(1)],
            ),
        ),
    ]
