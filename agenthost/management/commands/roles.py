from argparse import ArgumentParser
from typing import Any

from django.core.management import CommandError

from agenthost.governance import roles
from agenthost.management.actions import ActionCommand
from agenthost.management.base import add_tenant_argument, command_actor, find_tenant
from agenthost.models import Grant


class Command(ActionCommand):
    help = "Grant, revoke and list roles in the admin."

    def add_arguments(self, parser: ArgumentParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        for action in (
            actions.add_parser("grant", help="A new name makes an account, and prints its password."),
            actions.add_parser("revoke", help="It applies from the account's next request."),
        ):
            action.add_argument("name", metavar="ACCOUNT")
            action.add_argument("role", choices=Grant.Role.values)
            where: Any = action.add_mutually_exclusive_group()
            add_tenant_argument(where)
            where.add_argument("--all-tenants", action="store_true", help="Future ones too.")
        actions.add_parser("list", help="List every grant. A superuser needs none.")

    def handle(self, *, action: str, **options: Any) -> None:
        if action != "list":
            options["tenant"] = None if options["all_tenants"] else find_tenant(options["tenant"])
        getattr(self, action)(**options)

    def grant(self, *, name: str, role: str, tenant: Any, **_: Any) -> None:
        done, password = roles.grant_by_name(name, role, [tenant], actor=command_actor())
        self.stderr.write(f"{done} The new password is shown only once." if password else done, str)
        if password:
            self.stdout.write(password)

    def revoke(self, *, name: str, role: str, tenant: Any, **_: Any) -> None:
        # Staff or not, since an account that leaves the staff keeps its roles.
        account = roles.named(name)
        row = account and Grant.objects.filter(account=account, role=role, tenant=tenant).first()
        if row is None:
            missing = Grant(role=role, tenant=tenant)
            raise CommandError(f"{name} is not {missing}. `agenthost roles list` shows every grant.")
        self.stdout.write(roles.take_away(row, actor=command_actor()))

    def list(self, **_: Any) -> None:
        for account in roles.accounts_with_grants():
            for row in Grant.objects.filter(account=account).select_related("tenant").order_by("id"):
                self.stdout.write(f"{account.get_username()}  {row}")
