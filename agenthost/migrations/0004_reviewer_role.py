from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("agenthost", "0003_deferred_rewrites"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.RemoveConstraint(
            model_name="grant",
            name="grant_once_per_tenant",
        ),
        migrations.RemoveConstraint(
            model_name="grant",
            name="grant_once_for_all",
        ),
        migrations.AlterField(
            model_name="grant",
            name="role",
            field=models.CharField(
                choices=[
                    ("viewer", "Viewer"),
                    ("auditor", "Auditor"),
                    ("administrator", "Administrator"),
                    ("reviewer", "Reviewer"),
                ],
                max_length=13,
            ),
        ),
        migrations.AddConstraint(
            model_name="grant",
            constraint=models.UniqueConstraint(
                condition=models.Q(("role", "reviewer"), _negated=True),
                fields=("account", "tenant"),
                name="rank_once_per_tenant",
            ),
        ),
        migrations.AddConstraint(
            model_name="grant",
            constraint=models.UniqueConstraint(
                condition=models.Q(models.Q(("role", "reviewer"), _negated=True), ("tenant", None)),
                fields=("account",),
                name="rank_once_for_all",
            ),
        ),
        migrations.AddConstraint(
            model_name="grant",
            constraint=models.UniqueConstraint(
                condition=models.Q(("role", "reviewer")),
                fields=("account", "tenant"),
                name="reviewer_once_per_tenant",
            ),
        ),
        migrations.AddConstraint(
            model_name="grant",
            constraint=models.UniqueConstraint(
                condition=models.Q(("role", "reviewer"), ("tenant", None)),
                fields=("account",),
                name="reviewer_once_for_all",
            ),
        ),
    ]
