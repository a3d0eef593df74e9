from argparse import ArgumentParser
from typing import Any

from agenthost.governance import holds
from agenthost.management.actions import ActionCommand, add_action_arguments, find_owner
from agenthost.management.base import add_tenant_argument, command_actor, find_tenant
from sessions_app.models import EndUser
from sessions_app.scopes import across_users


class Command(ActionCommand):
    help = "Place, release and list legal holds."

    def add_arguments(self, parser: ArgumentParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        for action in (
            actions.add_parser("add", help="Keep all of a user's data, whoever asks to delete it."),
            actions.add_parser("release", help="End a hold, and destroy what only it was keeping."),
        ):
            action.add_argument("--user", required=True)
            add_action_arguments(action, needs_reason=True)
        add_tenant_argument(actions.add_parser("list", help="List the users under a hold."))

    def handle(self, *, action: str, **options: Any) -> None:
        getattr(self, action)(**options)

    def add(self, *, tenant: str, user: str, reason: str, **_: Any) -> None:
        placed = holds.place(find_owner(tenant, user), actor=command_actor(), reason=reason)
        self.stdout.write(f"{user} is {'now' if placed else 'already'} under a legal hold.")

    def release(self, *, tenant: str, user: str, reason: str, **_: Any) -> None:
        released = holds.release(find_owner(tenant, user), actor=command_actor(), reason=reason)
        self.stdout.write(f"{user} is {'no longer' if released else 'not'} under a legal hold.")

    def list(self, *, tenant: str, **_: Any) -> None:
        with across_users():
            held = EndUser.objects.filter(tenant=find_tenant(tenant), held_since__isnull=False)
            for user in held.order_by("held_since"):
                self.stdout.write(f"{user.held_since:%Y-%m-%d}  {user}")
