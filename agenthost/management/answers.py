"""What the commands `feedback` and `tool_failures` share."""

import os
import sys
from argparse import ArgumentParser
from datetime import UTC
from typing import Any

from django.core.management import CommandError
from django.db.models import QuerySet
from rest_framework.serializers import Serializer

from agenthost.governance import answers
from agenthost.management.base import DatabaseCommand, add_tenant_argument, find_tenant
from agenthost.protocol.hidden_text import escaped
from agenthost.protocol.wire import encode


class AnswersCommand(DatabaseCommand):
    # That of the route, so that both give the same JSON.
    serializer: type[Serializer[Any]]
    # The last column of a line.
    detail: str

    def run_from_argv(self, argv: list[str]) -> None:
        try:
            super().run_from_argv(argv)
            sys.stdout.flush()
        except BrokenPipeError:  # As after `| head`. Python would flush again as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())

    def add_arguments(self, parser: ArgumentParser) -> None:
        add_tenant_argument(parser)
        parser.add_argument("--agent", default="", help="Only this agent's.")
        parser.add_argument("--agent-version", default="", help="Only this version's.")
        parser.add_argument("--days", type=int, help="Only the last UTC days. 1 is today.")
        parser.add_argument("--json", action="store_true", dest="as_json", help="Print JSON Lines.")

    def show(
        self,
        rows: QuerySet[Any],
        *,
        tenant: str,
        agent: str,
        agent_version: str,
        days: int | None,
        **options: Any,
    ) -> None:
        if days is not None and not 1 <= days <= answers.MAX_DAYS:
            raise CommandError(f"--days is a number from 1 to {answers.MAX_DAYS}.")
        rows = rows.filter(tenant=find_tenant(tenant))
        serializer = self.serializer()
        for row in answers.walk(answers.narrowed(rows, agent=agent, version=agent_version, days=days)):
            line = (
                encode(serializer.to_representation(row)).decode() if options["as_json"] else self._line(row)
            )
            # A terminal would obey some of the characters that a user id can hold.
            self.stdout.write(escaped(line))

    def _line(self, row: dict[str, Any]) -> str:
        names = [row["user"] or "(anonymous)", f"{row['agent']} v{row['agent_version']}", row["response_id"]]
        detail = row[self.detail] + " (outcome unknown)" * (row.get("outcome") == "unknown")
        return "  ".join([f"{row['time'].astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC", *names, detail])
