from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management import BaseCommand

from agenthost.management.base import command_actor
from agenthost.transfer.restore import restore
from agenthost.transfer.tables import summary


class Command(BaseCommand):
    help = "Load a backup into an empty database, verify it and migrate it. Stop the host first."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", type=Path, metavar="FILE")
        parser.add_argument("--replace", action="store_true", help="Discard what the database holds.")

    def handle(self, *, file: Path, replace: bool, **_: Any) -> None:
        counts = restore(file, replace=replace, actor=command_actor())
        self.stdout.write(f"Restored and verified {file}. {summary(counts)}")
