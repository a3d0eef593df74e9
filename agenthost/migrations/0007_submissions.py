from django.db import migrations, models

import sessions_app.clock


class Migration(migrations.Migration):
    dependencies = [("agenthost", "0006_accounts_in_any_database")]

    operations = [
        migrations.CreateModel(
            name="Submission",
            fields=[
                ("id", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("outcome", models.BinaryField(null=True)),
                ("at", models.DateTimeField(default=sessions_app.clock.now)),
            ],
        ),
    ]
