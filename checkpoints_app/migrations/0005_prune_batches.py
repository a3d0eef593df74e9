from django.db import migrations, models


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
        migrations.AddField(
            model_name="prunerun",
            name="batches_left",
            field=models.PositiveIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="prunerun",
            name="failures",
            field=models.PositiveIntegerField(default=0),
        ),
    ]
