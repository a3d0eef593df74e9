"""What agenthost's commands share."""

import getpass
import os
from argparse import ArgumentParser
from contextlib import suppress

from django.conf import settings
from django.core.management import BaseCommand, CommandError, call_command
from django.db import connection
from django.db.migrations.recorder import MigrationRecorder

from agenthost.agents import registry
from agenthost.loading import load_configured_agents
from agenthost.management.migrating import migrating
from agenthost.runtime import gate
from agenthost.runtime.schema import missing_migrations
from sessions_app import keyring
from sessions_app.conf import forget_conf
from sessions_app.models import DEFAULT_TENANT, Tenant


class DatabaseCommand(BaseCommand):
    """A command that needs a migrated database that may serve, and the right secret."""

    creates_database = False
    needs_reconciled = True

    def check(self, *args: object, **kwargs: object) -> None:
        super().check()
        if not prepare_database(create=self.creates_database):
            raise CommandError(gate.NOT_MIGRATED)
        if self.needs_reconciled and (problem := gate.standing().problem):
            raise CommandError(problem)


def is_standalone() -> bool:
    """False when the apps are mounted in another project, whose migrations and accounts are its own."""
    return bool(settings.ROOT_URLCONF == "agenthost.urls")


def prepare_database(*, create: bool = False, upgrade: bool = False) -> bool:
    """Check the secret. False if the database still needs `migrate`.

    Our own SQLite file may be set up first. Only `serve` upgrades one, since a host may be running on it.
    """
    if connection.vendor == "sqlite" and is_standalone() and (create or upgrade) and missing_migrations():
        with migrating():
            if upgrade or not MigrationRecorder(connection).has_table():
                call_command("migrate", verbosity=0)
    if missing_migrations():
        return False
    keyring.check_secret()
    return True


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
