from argparse import ArgumentParser
from typing import Any

from agenthost.governance import usage, usage_files, users
from agenthost.management.actions import ActionCommand
from agenthost.management.base import add_tenant_argument, find_tenant


class Command(ActionCommand):
    help = "Print a tenant's turns, tokens and cost."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add_tenant_argument(parser)
        parser.add_argument("--by", choices=usage.GROUPINGS, default="user", help="Defaults to user.")
        parser.add_argument("--format", choices=usage_files.FORMATS, default="csv", help="Defaults to csv.")
        parser.add_argument("--from", dest="first", metavar="DAY", help="The first UTC day, as 2026-01-31.")
        parser.add_argument("--to", dest="last", metavar="DAY", help="The last UTC day, which is included.")
        parser.add_argument("--user", help="Only this user's.")

    def handle(self, *, tenant: str, by: str, format: str, user: str | None, **options: Any) -> None:
        row = find_tenant(tenant)
        which = {"first": options["first"], "last": options["last"]}
        if user is not None:
            which["user"] = users.find(row, user)
        for chunk in usage_files.export(row, by, format, **which):
            self.stdout.write(chunk.decode(), ending="")
