from contextlib import ExitStack
from typing import Any

from django.contrib.auth import get_user_model
from django.db.models.signals import post_save, pre_save

from agenthost.governance import lockouts, operators
from agenthost.management.base import DatabaseCommand, command_actor
from sessions_app import audit
from sessions_app.scopes import atomic


class SavesAnAccount(DatabaseCommand):
    """For a command that asks for a password, and then makes an account with it or changes one."""

    def handle(self, *args: Any, **options: Any) -> str | None:
        with ExitStack() as stack:

            def begin(**_: Any) -> None:
                # Only now, since on SQLite a transaction would hold up every turn while someone types.
                stack.enter_context(atomic())

            for signal, receiver in ((pre_save, begin), (post_save, _record_save)):
                signal.connect(receiver, sender=get_user_model())
                stack.callback(signal.disconnect, receiver, sender=get_user_model())
            return super().handle(*args, **options)


def _record_save(*, instance: Any, created: bool, **_: Any) -> None:
    entry = {"actor": command_actor(), "account": instance.username}
    if created:
        audit.record("operator.create", **entry, superuser=instance.is_superuser)
    else:
        audit.record("operator.reset", **entry)


class LiftsLocks(DatabaseCommand):
    """For a command that forgets failed logins."""

    def handle(self, *args: Any, **options: Any) -> None:
        with atomic():
            before = lockouts.locks()
            super().handle(*args, **options)
            names = {name for name, _ in before.keys() - lockouts.locks().keys()}
            for account in operators.own_accounts().filter(username__in=names):
                audit.record("operator.unlock", actor=command_actor(), account=account.username)
