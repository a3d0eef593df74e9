"""What agenthost's commands share."""

import getpass
import os
from argparse import ArgumentParser
from contextlib import suppress
from typing import Any

from django.core.checks import Tags
from django.core.management import BaseCommand, CommandError

from agenthost.runtime import gate
from agenthost.server.startup import prepare_database
from sessions_app.models import DEFAULT_TENANT, Tenant


class NoPagesCommand(BaseCommand):
    """A command that serves no page. Django's checks of the URLs would load the API and the admin."""

    requires_system_checks = ["agenthost", Tags.models]


class DatabaseCommand(NoPagesCommand):
    """A command that needs a migrated database that may serve, and the right secret."""

    creates_database = False
    needs_reconciled = True

    def check(self, *args: Any, **kwargs: Any) -> None:
        super().check(*args, **kwargs)
        if not prepare_database(create=self.creates_database):
            raise CommandError(gate.NOT_MIGRATED)
        if self.needs_reconciled and (problem := gate.state().problem):
            raise CommandError(problem)


def add_agents_argument(parser: ArgumentParser) -> None:
    parser.add_argument("agents", nargs="?", metavar="FILE or module", help="Overrides AGENTHOST_AGENTS.")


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
