from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("sessions_app", "0015_waiting_reviews"),
    ]

    # Django adds a column that may be null in place, on SQLite too.
    operations = [
        migrations.AddField("apikey", "expires_at", models.DateTimeField(editable=False, null=True)),
        migrations.AddField("apikey", "last_used_at", models.DateTimeField(editable=False, null=True)),
    ]
