from argparse import ArgumentParser
from typing import Any

from agenthost.management.base import NoPagesCommand
from agenthost.transfer.move import move_from
from agenthost.transfer.tables import summary
from sessions_app.database import alias


class Command(NoPagesCommand):
    help = "Move agenthost's tables from another alias to AGENTHOST_DATABASE. Stop the host first."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--from", required=True, dest="source", metavar="ALIAS")

    def handle(self, *, source: str, **_: Any) -> None:
        counts = move_from(source)
        self.stdout.write(f"Moved from {source} to {alias()}, and verified. {summary(counts)}")
