from django.db import migrations, models

from sessions_app.row_security import protect, require_scope


class Migration(migrations.Migration):
    dependencies = [
        ("sessions_app", "0013_usage_and_prices"),
    ]

    operations = [
        migrations.CreateModel(
            name="SpentKey",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("digest", models.CharField(max_length=32)),
                ("until", models.DateTimeField()),
                (
                    "end_user",
                    models.ForeignKey(
                        "sessions_app.enduser", models.DO_NOTHING, db_index=False, related_name="+"
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(fields=["end_user", "digest"], name="spent_key_by_digest"),
                    models.Index(fields=["until"], name="spent_key_by_age"),
                ],
            },
        ),
        protect("sessions_app_spentkey"),
        require_scope("sessions_app_spentkey"),
    ]
