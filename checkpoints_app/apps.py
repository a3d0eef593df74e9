from django.apps import AppConfig


class CheckpointsConfig(AppConfig):
    name = "checkpoints_app"
    verbose_name = "Agent checkpoints"
    default_auto_field = "django.db.models.BigAutoField"
