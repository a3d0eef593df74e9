from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("sessions_app", "0014_spent_keys"),
    ]

    operations = [
        migrations.AddIndex(
            model_name="approval",
            index=models.Index(
                condition=models.Q(("decided_at__isnull", True), ("needs_reviewer", True)),
                fields=["created_at"],
                name="approval_awaiting_reviewer",
            ),
        ),
    ]
