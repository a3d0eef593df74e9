from argparse import ArgumentParser
from typing import Any

from agenthost.governance import erased_users, policy
from agenthost.management.actions import ActionCommand, add_action_arguments, find_owner
from agenthost.management.base import command_actor, find_tenant


class Command(ActionCommand):
    help = "Suspend a user, an agent or a whole tenant, and release them."

    def add_arguments(self, parser: ArgumentParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        for action in (
            actions.add_parser("add", help="Refuse their requests from now on."),
            actions.add_parser("release", help="Take their requests again."),
        ):
            whom = action.add_mutually_exclusive_group(required=True)
            whom.add_argument("--user")
            whom.add_argument("--agent")
            whom.add_argument("--whole-tenant", action="store_true")
            add_action_arguments(action, needs_reason=False)

    def handle(
        self, *, action: str, tenant: str, user: str | None, agent: str | None, reason: str, **_: Any
    ) -> None:
        row, adds, by = find_tenant(tenant), action == "add", {"actor": command_actor(), "reason": reason}
        if user is not None and adds:
            who, changed = f"The user {user}", policy.suspend_user(find_owner(tenant, user), True, **by)
        elif user is not None:
            who, changed = f"The user {user}", erased_users.unsuspend(row, user, **by)
        elif agent is not None:
            with self.naming_agents(row, [agent]):
                who, changed = f"The agent {agent}", policy.suspend_agent(row, agent, adds, **by)
        else:
            who, changed = f"The tenant {tenant}", policy.suspend_tenant(row, adds, **by)
        states = ("already", "now") if adds else ("not", "no longer")
        self.stdout.write(f"{who} is {states[changed]} suspended.")
