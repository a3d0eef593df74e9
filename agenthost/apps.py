from django.apps import AppConfig
from django.db.models.signals import post_migrate


class AgenthostConfig(AppConfig):
    name = "agenthost"
    verbose_name = "Governance"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from agenthost import checks  # noqa: F401
        from agenthost.api import account_deletion
        from agenthost.server.teardown import let_go_before_destroying

        account_deletion.listen()
        post_migrate.connect(let_go_before_destroying, sender=self)
