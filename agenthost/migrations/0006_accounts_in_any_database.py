from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("agenthost", "0005_deleted_accounts")]

    operations = [
        migrations.AlterField(
            "grant",
            "account",
            models.ForeignKey(
                settings.AUTH_USER_MODEL, models.DO_NOTHING, db_constraint=False, related_name="+"
            ),
        )
    ]
