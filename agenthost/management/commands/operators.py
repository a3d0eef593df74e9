from argparse import ArgumentParser
from typing import Any

from django.core.management import CommandError

from agenthost.governance import lockouts, operators, roles
from agenthost.management.actions import ActionCommand
from agenthost.management.base import command_actor
from agenthost.models import Grant


class Command(ActionCommand):
    help = "List, reset, unlock and delete the admin's accounts."

    def add_arguments(self, parser: ArgumentParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        actions.add_parser("list", help="List every account, with or without a role.")
        for action in (
            actions.add_parser("reset-password", help="Print a new password, and end the account's logins."),
            actions.add_parser("unlock", help="End the lock that follows wrong passwords."),
            actions.add_parser("delete", help="Delete the account and its roles."),
        ):
            action.add_argument("name", metavar="ACCOUNT")

    def handle(self, *, action: str, name: str = "", **_: Any) -> None:
        if not operators.are_own():
            raise CommandError("The accounts are this project's own. `roles` changes only their roles.")
        if action == "list":
            self.list()
        else:
            getattr(self, action.replace("-", "_"))(roles.staff_account(name))

    def list(self) -> None:
        locked = lockouts.minutes_left()
        for account in operators.own_accounts():
            granted = Grant.objects.filter(account=account).select_related("tenant").order_by("id")
            facts = [*["superuser"] * account.is_superuser, *map(str, granted)] or ["no role"]
            facts += ["inactive"] * (not account.is_active) + ["locked"] * (account.username in locked)
            self.stdout.write(f"{account.username}  {', '.join(facts)}")

    def reset_password(self, account: Any) -> None:
        password = operators.reset_password(account, actor=command_actor())
        self.stderr.write(f"{account} is logged out everywhere. The new password is shown only once.", str)
        self.stdout.write(password)

    def unlock(self, account: Any) -> None:
        self.stdout.write(operators.unlock(account, actor=command_actor()))

    def delete(self, account: Any) -> None:
        operators.delete(account, actor=command_actor())
        self.stdout.write(f"The account {account} is deleted.")
