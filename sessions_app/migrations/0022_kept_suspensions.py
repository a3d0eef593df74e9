from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("sessions_app", "0021_audit_filters")]

    operations = [
        migrations.CreateModel(
            "KeptSuspension",
            [
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("tenant", models.CharField(db_index=True, max_length=128)),
                ("digest", models.CharField(max_length=32, unique=True)),
                ("erasure", models.CharField(db_index=True, max_length=40)),
            ],
        )
    ]
