from typing import Any

from django.core.management import CommandError, CommandParser
from django.core.management.commands import migrate

from agenthost.runtime.schema import refuse_if_upgraded
from sessions_app import keyring, placing
from sessions_app.database import DEFAULT, alias, is_separate
from sessions_app.migrating import migrating
from sessions_app.rewriting import CannotRewrite
from sessions_app.routing import OWN_APPS


class Command(migrate.Command):
    """Django's own, on agenthost's database too, one at a time, and never with the wrong secret."""

    stealth_options = ("moving",)

    def add_arguments(self, parser: CommandParser) -> None:
        super().add_arguments(parser)
        parser.set_defaults(database=None)

    def get_check_kwargs(self, options: Any) -> Any:
        return {**super().get_check_kwargs(options), "databases": _aliases(options)}

    def handle(self, *args: Any, **options: Any) -> None:
        names = _aliases(options)
        # Not only as a system check, which `call_command` skips.
        if not options.get("moving") and (problem := placing.problem(names)):
            raise CommandError(problem)
        for name in names:
            if len(names) > 1 and options["verbosity"]:
                self.stdout.write(f"Database {name}:", self.style.MIGRATE_HEADING)
            handle = self._handle_own if name == alias() else super().handle
            handle(*args, **options | {"database": name})

    def _handle_own(self, *args: Any, **options: Any) -> None:
        with migrating():
            refuse_if_upgraded()
            if placing.has_keys():
                keyring.check_secret()
            try:
                super().handle(*args, **options)
            except CannotRewrite as error:
                raise CommandError(
                    f"{error} Nothing is lost: run `agenthost migrate` again afterwards."
                ) from None


def _aliases(options: dict[str, Any]) -> list[str]:
    """Only the one that is named: while a test runner sets that up, the others are the real ones."""
    if options["database"]:
        return [options["database"]]
    if is_separate() and options["app_label"] in (None, *OWN_APPS):
        return [name for name in (DEFAULT, alias()) if placing.is_configured(name)]
    return [DEFAULT]
