from django.db import migrations, models

from sessions_app import clock, columns


class Migration(migrations.Migration):
    dependencies = [("agenthost", "0002_forget_login_attempts")]
    # That one ends by rewriting the files, which then keep nothing of the login attempts.
    run_before = [("checkpoints_app", "0004_encrypt_content")]

    operations = [
        migrations.AddField("erasure", "destroyed_at", models.DateTimeField(null=True)),
        columns.in_python_only("erasure", "requested_at", models.DateTimeField(default=clock.now)),
    ]
