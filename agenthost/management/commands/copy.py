from argparse import ArgumentParser
from typing import Any

from django.core.management import CommandError

from agenthost.management.base import NoPagesCommand
from agenthost.server.startup import is_standalone
from agenthost.transfer.copy import copy_to, left_out
from agenthost.transfer.tables import summary


# Not a DatabaseCommand, which would migrate a SQLite source.
class Command(NoPagesCommand):
    help = "Copy the database into an empty one of either kind, and verify the copy. Stop the host first."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--to", required=True, metavar="URL", help="A URL like DATABASE_URL.")

    def handle(self, *, to: str, **_: Any) -> None:
        if not is_standalone():
            raise CommandError("In a mounting project, add an alias to DATABASES and use `manage.py move`.")
        counts = copy_to(to.strip())
        self.stdout.write(f"Copied and verified. {summary(counts)}")
        if tables := left_out():
            self.stderr.write(
                f"These tables belong to no installed app, and were left out: {', '.join(tables)}."
            )
