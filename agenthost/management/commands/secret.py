from argparse import ArgumentParser
from typing import Any

from agenthost.management.base import DatabaseCommand, command_actor
from sessions_app import audit, keyring
from sessions_app.scopes import atomic


class Command(DatabaseCommand):
    help = "Change the secret that wraps the stored keys."

    def add_arguments(self, parser: ArgumentParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        actions.add_parser(
            "rotate", help="Wrap them with AGENTHOST_SECRET_KEY. The old one must be a fallback."
        )

    def handle(self, **options: Any) -> None:
        with atomic():
            for row in (rows := keyring.under_old_secrets()):
                keyring.rewrap(row)
            if rows:
                audit.record("secret.rotate", actor=command_actor())
        done = "now" if rows else "already"
        self.stdout.write(
            f"The stored keys are {done} wrapped by AGENTHOST_SECRET_KEY, and need no fallback."
        )
