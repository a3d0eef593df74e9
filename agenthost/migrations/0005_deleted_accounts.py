from django.db import migrations, models
from django.utils import timezone


class Migration(migrations.Migration):
    dependencies = [("agenthost", "0004_reviewer_role")]

    operations = [
        migrations.CreateModel(
            name="DeletedAccount",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("user_id", models.CharField(blank=True, max_length=256)),
                ("digest", models.CharField(db_index=True, max_length=64)),
                ("deleted_at", models.DateTimeField(default=timezone.now)),
            ],
        ),
    ]
