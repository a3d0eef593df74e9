"""What agenthost's commands share."""

import getpass
import os
from argparse import ArgumentParser
from contextlib import suppress

from django.conf import settings
from django.core.management import BaseCommand, CommandError, call_command
from django.db import connection

from agenthost.agents import registry
from agenthost.loading import load_configured_agents
from agenthost.processes import setting_up
from agenthost.runtime.readiness import missing_migrations
from sessions_app import seals
from sessions_app.conf import forget_conf
from sessions_app.models import DEFAULT_TENANT, Tenant


class DatabaseCommand(BaseCommand):
    """A command that needs a migrated database and the right secret."""

    def check(self, *args: object, **kwargs: object) -> None:
        super().check()
        if not prepare_database():
            raise CommandError("The database is not migrated. Run `agenthost migrate` first.")


def is_standalone() -> bool:
    """False when the apps are mounted in another project, whose migrations and accounts are its own."""
    return bool(settings.ROOT_URLCONF == "agenthost.urls")


def prepare_database() -> bool:
    """Migrate SQLite, and check the secret. False if PostgreSQL still needs `migrate`."""
    if connection.vendor == "sqlite" and is_standalone():
        _migrate_sqlite()
    if missing_migrations():
        return False
    seals.check_secret()
    return True


def _migrate_sqlite() -> None:
    with setting_up(connection.settings_dict["NAME"]):
        if missing_migrations():
            call_command("migrate", verbosity=0)


def add_agents_argument(parser: ArgumentParser) -> None:
    parser.add_argument("agents", nargs="?", metavar="FILE or module", help="Overrides AGENTHOST_AGENTS.")


def use_agents(target: str | None) -> None:
    """Load the agents, and have child processes load the same ones."""
    if target:
        os.environ["AGENTHOST_AGENTS"] = settings.AGENTHOST_AGENTS = target
        forget_conf()
    load_configured_agents()
    if not registry.agents:
        raise CommandError("Hosted mode has no demo agents. Name a file, or set AGENTHOST_AGENTS.")


def add_tenant_argument(parser: ArgumentParser) -> None:
    parser.add_argument("--tenant", default=DEFAULT_TENANT, help="Defaults to %(default)s.")


def find_tenant(name: str) -> Tenant:
    tenant = Tenant.objects.filter(name=name).first() if name.isprintable() else None
    if tenant is None:
        raise CommandError(f"There is no tenant {name!r}. `agenthost keys create --tenant NAME` makes one.")
    return tenant


def command_actor() -> str:
    """How the audit log names whoever runs a command."""
    with suppress(KeyError, OSError):  # A container's user may have no name.
        return f"command:{getpass.getuser()}"
    return f"command:{os.getuid()}"
