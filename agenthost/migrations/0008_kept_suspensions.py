from django.db import migrations, models

from sessions_app import columns


class Migration(migrations.Migration):
    dependencies = [("agenthost", "0007_submissions")]

    operations = [
        columns.add("agenthost", "erasure", "kept_suspension", models.BooleanField(default=False), "false")
    ]
