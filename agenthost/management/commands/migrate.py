from typing import Any

from django.core.management import CommandError
from django.core.management.commands import migrate

from sessions_app import keyring
from sessions_app.database import alias, connection
from sessions_app.migrating import migrating
from sessions_app.models import SealKey
from sessions_app.rewriting import CannotRewrite


class Command(migrate.Command):
    """Django's own, one at a time, and never with the wrong secret."""

    def handle(self, *args: Any, **options: Any) -> None:
        with migrating():
            if options["database"] == alias() and _has_keys():
                keyring.check_secret()
            try:
                super().handle(*args, **options)
            except CannotRewrite as error:
                raise CommandError(
                    f"{error} Nothing is lost: run `agenthost migrate` again afterwards."
                ) from None


def _has_keys() -> bool:
    return SealKey._meta.db_table in connection.introspection.table_names() and SealKey.objects.exists()
