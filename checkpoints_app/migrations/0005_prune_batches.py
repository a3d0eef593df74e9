from django.db import migrations, models

from sessions_app import columns


class Migration(migrations.Migration):
    dependencies = [
        ("checkpoints_app", "0004_encrypt_content"),
    ]

    operations = [
        migrations.AddField(
            model_name="prunerun",
            name="active_at",
            field=models.DateTimeField(null=True),
        ),
        # In place, since a copy of the table would lack the trigger that stops 1.0.0's prunes.
        columns.add(
            "checkpoints_app", "prunerun", "batches_left", models.PositiveIntegerField(default=0), "0"
        ),
        columns.add("checkpoints_app", "prunerun", "failures", models.PositiveIntegerField(default=0), "0"),
    ]
