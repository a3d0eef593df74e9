from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management import CommandError

from agenthost.governance.errors import Refused
from agenthost.management.base import NoPagesCommand, command_actor
from agenthost.transfer.restore import restore
from agenthost.transfer.tables import summary


class Command(NoPagesCommand):
    help = "Load a backup into an empty database, verify it, and replay the ledger. Stop the host first."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", type=Path, metavar="FILE")
        parser.add_argument("--replace", action="store_true", help="Discard what the database holds.")

    def handle(self, *, file: Path, replace: bool, **_: Any) -> None:
        try:
            counts, notes = restore(file, replace=replace, actor=command_actor())
        except Refused as error:
            raise CommandError(
                f"{error.message} The backup is loaded: finish with `agenthost reconcile`."
            ) from None
        self.stdout.write("\n".join([f"Restored and verified {file}. {summary(counts)}", *notes]))
