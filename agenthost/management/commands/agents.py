from argparse import ArgumentParser
from typing import Any

from django.core.management import CommandError

from agenthost.governance import renaming
from agenthost.governance.errors import Refused
from agenthost.management.actions import ActionCommand
from agenthost.management.base import command_actor, find_tenant
from agenthost.server.loading import load_configured_agents
from sessions_app.conf import conf


class Command(ActionCommand):
    help = "Rename an agent, so that its sessions, memory and pauses go on under the new name."

    def add_arguments(self, parser: ArgumentParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        rename = actions.add_parser("rename", help="If it is cut off, run it again.")
        rename.add_argument("old", metavar="OLD")
        rename.add_argument("new", metavar="NEW")
        rename.add_argument("--tenant", help="Only in this tenant. By default, in all.")
        rename.add_argument(
            "--skip-clashes",
            action="store_true",
            help="Leave under OLD the conversations and memories whose id or key NEW has too.",
        )
        rename.add_argument("--reason", default="", help="Goes into the audit log.")

    def handle(self, *, old: str, new: str, tenant: str | None, reason: str, **options: Any) -> None:
        gaining = renaming.gaining(old, new) if tenant is None else []
        if gaining and conf().agents:  # Only the code shows an agent that nobody has used yet.
            load_configured_agents()
        try:
            results = renaming.rename(
                old,
                new,
                tenant=None if tenant is None else find_tenant(tenant),
                skip_clashes=options["skip_clashes"],
                actor=command_actor(),
                reason=reason,
            )
        except Refused as refusal:
            if refusal.code != "rename_clash":
                raise
            raise CommandError(f"{refusal.message} --skip-clashes does that.") from None
        for progress in results:
            self.stdout.write(f"{progress.tenant}: moved {renaming.in_words(progress.moved) or 'nothing'}.")
            if progress.left:
                left = renaming.in_words(progress.left)
                self.stdout.write(f"{progress.tenant}: left {left} under {old}, as clashing or altered.")
        for name in gaining:
            self.stdout.write(f"{name}: its list of agents now allows {new} in place of {old}.")
        self.stdout.write(f"The agent {old} is now called {new}.")
