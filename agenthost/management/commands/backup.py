from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from agenthost.management.base import NoPagesCommand, command_actor
from agenthost.transfer.backup import back_up
from agenthost.transfer.sharing import projects_tables
from agenthost.transfer.tables import summary


# Not a DatabaseCommand: an upgrade starts with a backup of a database that is not migrated yet.
class Command(NoPagesCommand):
    help = "Write the whole database to a file, and verify it. The host may be running."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--out", required=True, type=Path, metavar="FILE")

    def handle(self, *, out: Path, **_: Any) -> None:
        counts = back_up(out, actor=command_actor())
        self.stdout.write(f"Wrote and verified {out}. {summary(counts)}")
        if others := projects_tables(counts):
            self.stdout.write(f"It also has the project's {len(others)} tables, which share the database.")
