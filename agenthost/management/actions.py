"""What the commands that act for an operator share."""

from argparse import ArgumentParser
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from django.core.management import CommandError

from agenthost.governance import agent_names, saving, users
from agenthost.governance.errors import Refused
from agenthost.management.base import DatabaseCommand, add_tenant_argument, find_tenant
from agenthost.server.loading import load_configured_agents
from sessions_app.conf import conf
from sessions_app.models import Tenant
from sessions_app.scopes import Owner


class ActionCommand(DatabaseCommand):
    def execute(self, *args: Any, **options: Any) -> Any:
        try:
            return super().execute(*args, **options)
        except Refused as error:
            raise CommandError(error.message) from None

    @contextmanager
    def naming_agents(self, tenant: Tenant, names: list[str]) -> Iterator[None]:
        """Around an action that names agents. Only the code shows one that the tenant has not used yet."""
        if conf().agents and agent_names.unknown(tenant, names):
            try:
                load_configured_agents()
            except Exception as error:  # Code that is broken here must not hold up a suspension.
                self.stderr.write(f"The names were not checked against {conf().agents}: {error}")
        yield
        for name in agent_names.unknown(tenant, names):
            self.stderr.write(
                f"No agent called “{name}” is known here. This has no effect until there is one."
            )


def add_action_arguments(parser: ArgumentParser, *, needs_reason: bool) -> None:
    add_tenant_argument(parser)
    parser.add_argument("--reason", required=needs_reason, default="", help="Goes into the audit log.")


def find_owner(tenant: str, user_id: str) -> Owner:
    return users.find(find_tenant(tenant), user_id).as_owner()


def save(path: Path, export: Callable[[], Iterator[bytes]]) -> None:
    try:
        saving.save(path, export)
    except saving.NotAFile:
        raise CommandError(f"{path} is not a regular file. Give --out the name of one.") from None
    except OSError as error:
        raise CommandError(f"Cannot write {path}: {error.strerror}. Choose another --out.") from None
