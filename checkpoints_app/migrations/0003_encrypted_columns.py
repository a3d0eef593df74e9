from django.db import migrations, models

from sessions_app import clock, columns, fence
from sessions_app.models.base import EncryptedField
from sessions_app.row_security import require_scope

APP = "checkpoints_app"


class Migration(migrations.Migration):
    dependencies = [(APP, "0002_row_security"), ("sessions_app", "0006_encrypted_columns")]

    operations = [
        columns.encrypted(APP, "checkpoint", "payload", EncryptedField()),
        columns.encrypted(APP, "checkpoint", "label", EncryptedField(default=b""), was_text=True),
        require_scope("checkpoints_app_checkpoint"),
        columns.add(APP, "prunerun", "memories_expired", models.PositiveBigIntegerField(default=0), "0"),
        # 1.0.0 starts a prune with this row. It would go on to delete events that a hold now keeps.
        fence.add_required(APP, "prunerun", "refusal", models.CharField(blank=True, max_length=500)),
        columns.in_python_only("checkpoint", "created_at", models.DateTimeField(default=clock.now)),
        columns.in_python_only(
            "prunerun", "started_at", models.DateTimeField(db_index=True, default=clock.now)
        ),
    ]
