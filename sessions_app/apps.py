from typing import Any

from django.apps import AppConfig
from django.db.models.signals import post_migrate, pre_migrate


class SessionsConfig(AppConfig):
    name = "sessions_app"
    verbose_name = "Agent sessions"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from sessions_app import migrating, routing

        routing.install()
        pre_migrate.connect(migrating.record_with_changes, sender=self)
        post_migrate.connect(_create_first_rows, sender=self)


def _create_first_rows(using: str, **_: Any) -> None:
    from sessions_app import clock_jumps, keyring
    from sessions_app.database import alias, connection
    from sessions_app.models import DEFAULT_TENANT, ClockMark, Tenant

    # `migrate` sends the signal even when it was asked for another app, or for zero.
    if using == alias() and ClockMark._meta.db_table in connection.introspection.table_names():
        Tenant.objects.get_or_create(name=DEFAULT_TENANT)
        keyring.create_first_key()
        clock_jumps.check()
