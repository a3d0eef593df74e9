from argparse import ArgumentParser
from typing import Any

from agenthost.governance import actions
from agenthost.management.actions import ActionCommand, find_owner
from agenthost.management.base import add_tenant_argument, find_tenant
from agenthost.protocol.wire import encode


class Command(ActionCommand):
    help = "List the tools that agents have run, newest first."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add_tenant_argument(parser)
        parser.add_argument("--user", help="Only those that ran for this user.")
        parser.add_argument("--json", action="store_true", dest="as_json", help="Print JSON Lines.")

    def handle(self, *, tenant: str, user: str | None, as_json: bool, **_: Any) -> None:
        if user is None:
            rows = actions.recorded(tenant=find_tenant(tenant))
        else:
            rows = actions.recorded(end_user_id=find_owner(tenant, user).id)
        for action in actions.described(rows):
            self.stdout.write(encode(action).decode() if as_json else _line(action))


def _line(action: dict[str, Any]) -> str:
    names = [action["user"] or "(anonymous)", action["agent"], action["tool"], action["response_id"]]
    return "  ".join([f"{action['started_at']:%Y-%m-%d %H:%M:%S}", f"{action['outcome']:9}", *names])
