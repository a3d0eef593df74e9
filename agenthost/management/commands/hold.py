from argparse import ArgumentParser
from typing import Any

from django.core.management import CommandError

from agenthost.governance import holds
from agenthost.management.actions import ActionCommand, add_action_arguments, find_owner
from agenthost.management.base import add_tenant_argument, command_actor, find_tenant
from agenthost.protocol.hidden_text import escaped, is_hidden
from sessions_app.models import EndUser
from sessions_app.scopes import Owner, across_users, transaction_of


class Command(ActionCommand):
    help = "Place, release and list legal holds."

    def add_arguments(self, parser: ArgumentParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        add = actions.add_parser("add", help="Keep all of a user's data, whoever asks to delete it.")
        release = actions.add_parser("release", help="End a hold. The last destroys what only holds kept.")
        for action in (add, release):
            action.add_argument("--user", required=True)
            add_action_arguments(action, needs_reason=True)
        release.add_argument("--hold", default="", metavar="ID", help="Which of several holds, or all.")
        add_tenant_argument(actions.add_parser("list", help="List the users under a hold."))
        show = actions.add_parser("show", help="List a user's holds, with who placed each, when and why.")
        show.add_argument("--user", required=True)
        add_tenant_argument(show)

    def handle(self, *, action: str, **options: Any) -> None:
        getattr(self, action)(**options)

    def add(self, *, tenant: str, user: str, reason: str, **_: Any) -> None:
        owner = find_owner(tenant, user)
        if hold := holds.place(owner, actor=command_actor(), reason=reason):
            count = len(_in_place(owner))
            under = f"{count} legal holds" if count > 1 else "a legal hold"
            self.stdout.write(f"{user} is now under {under}. This one is {hold.id}.")
        else:
            self.stdout.write(f"{user} is already under a legal hold for this reason.")

    def release(self, *, tenant: str, user: str, reason: str, hold: str, **_: Any) -> None:
        owner = find_owner(tenant, user)
        released = holds.release(owner, actor=command_actor(), reason=reason, hold=hold.strip())
        if not (left := ", ".join(one.id for one in _in_place(owner))):
            self.stdout.write(f"{user} is {'no longer' if released else 'not'} under a legal hold.")
        elif released:
            self.stdout.write(f"That hold is released. {user} is still under {left}.")
        else:
            raise CommandError(f"{user} is under no hold {hold!r}, but is under {left}.")

    def show(self, *, tenant: str, user: str, **_: Any) -> None:
        for hold in _in_place(find_owner(tenant, user)):
            line = f"{hold.id}  {hold.placed_at:%Y-%m-%d}  {hold.actor}  {' '.join(hold.reason.split())}"
            self.stdout.write("".join(escaped(char) if is_hidden(char) else char for char in line))

    def list(self, *, tenant: str, **_: Any) -> None:
        with across_users():
            held = EndUser.objects.filter(tenant=find_tenant(tenant), held_since__isnull=False)
            for user in held.order_by("held_since"):
                self.stdout.write(f"{user.held_since:%Y-%m-%d}  {user}")


def _in_place(owner: Owner) -> list[holds.Hold]:
    with transaction_of(owner):
        user = EndUser.objects.of(owner).first()
    return holds.in_place(user) if user else []
