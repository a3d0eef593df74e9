from argparse import ArgumentParser
from datetime import UTC, datetime
from typing import Any

from agenthost.governance import approvals, reviews
from agenthost.management.actions import ActionCommand, add_action_arguments
from agenthost.management.base import add_tenant_argument, command_actor, find_tenant
from agenthost.protocol.hidden_text import escaped
from agenthost.protocol.wire import encode
from sessions_app.scopes import across_users


class Command(ActionCommand):
    help = "List, show and decide approvals."

    def add_arguments(self, parser: ArgumentParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        listing = actions.add_parser("list", help="List the open approvals, oldest first.")
        show = actions.add_parser("show", help="Print one with its arguments. The read is audited.")
        approve = actions.add_parser("approve", help="Approve a reviewed tool. A worker then runs it.")
        deny = actions.add_parser("deny", help="Deny any open approval.")
        for action in (show, approve, deny):
            action.add_argument("approval_id", metavar="ID")
        for action in (listing, show):
            add_tenant_argument(action)
            action.add_argument("--json", action="store_true", dest="as_json", help="Print JSON Lines.")
        for action in (approve, deny):
            add_action_arguments(action, needs_reason=True)
            action.add_argument("--reviewer", default="", help="Who decided. Defaults to your login here.")

    def handle(self, *, action: str, **options: Any) -> None:
        if action in ("approve", "deny"):
            self.decide(action == "approve", **options)
        else:
            getattr(self, action)(**options)

    def list(self, *, tenant: str, as_json: bool, **_: Any) -> None:
        with across_users():
            rows = approvals.waiting(tenant=find_tenant(tenant))
            described = [approvals.describe(row) for row in rows.iterator(100)]
        for approval in described:
            self._print(encode(approval).decode() if as_json else _line(approval))

    def show(self, *, tenant: str, approval_id: str, as_json: bool, **_: Any) -> None:
        approval = reviews.opened(approvals.find(find_tenant(tenant), approval_id), actor=command_actor())
        if as_json:
            self._print(encode(approval).decode())
            return
        arguments = approval.pop("arguments")
        for name, value in approval.items():
            if value is not None and name != "object":
                self._print(f"{name:21}{_word(value)}")
        self._print(f"arguments\n{reviews.laid_out(arguments)}")

    def decide(
        self, approve: bool, *, tenant: str, approval_id: str, reason: str, reviewer: str, **_: Any
    ) -> None:
        row = approvals.find(find_tenant(tenant), approval_id)
        row = approvals.decide(row, approve, actor=command_actor(), reason=reason, reviewer=reviewer)
        self._print(f"{row.tool} is {row.status}. A worker will continue its session.")

    def _print(self, text: str) -> None:
        """A terminal would obey some of the characters that users and models can write."""
        self.stdout.write(escaped(text))


def _line(approval: dict[str, Any]) -> str:
    decider = "reviewer" if approval["needs_reviewer"] else "user"
    names = [approval["user"] or "(anonymous)", approval["agent"], approval["tool"]]
    return "  ".join([approval["id"], _word(approval["created_at"]), f"{decider:8}", *names])


def _word(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC" if isinstance(value, datetime) else str(value)
