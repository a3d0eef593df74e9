from django.apps import AppConfig


class AgenthostConfig(AppConfig):
    name = "agenthost"
    verbose_name = "Governance"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from agenthost import checks  # noqa: F401
        from agenthost.api import account_deletion

        account_deletion.listen()
