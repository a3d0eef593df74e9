from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from agenthost.governance.export import export_user
from agenthost.management.actions import ActionCommand, add_action_arguments, find_owner, save
from agenthost.management.base import command_actor


class Command(ActionCommand):
    help = "Write all that is held on one person to a zip."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--user", required=True)
        parser.add_argument("--out", required=True, type=Path, metavar="FILE.zip")
        add_action_arguments(parser, needs_reason=False)

    def handle(self, *, tenant: str, user: str, out: Path, reason: str, **_: Any) -> None:
        owner = find_owner(tenant, user)
        save(out, lambda: export_user(owner, actor=command_actor(), reason=reason))
        self.stdout.write(f"Wrote {out}.")
