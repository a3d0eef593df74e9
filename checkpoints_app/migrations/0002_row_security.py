from django.db import migrations

from sessions_app.row_security import protect


class Migration(migrations.Migration):
    dependencies = [("checkpoints_app", "0001_initial")]

    operations = [protect("checkpoints_app_checkpoint")]
