from django.db import migrations

from sessions_app.row_security import protect


class Migration(migrations.Migration):
    dependencies = [("sessions_app", "0001_initial")]

    operations = [
        protect(
            "sessions_app_enduser",
            "sessions_app_session",
            "sessions_app_turn",
            "sessions_app_item",
            "sessions_app_approval",
            "sessions_app_memory",
            "sessions_app_eventbatch",
        )
    ]
