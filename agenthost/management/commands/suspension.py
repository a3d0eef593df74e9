from argparse import ArgumentParser
from functools import partial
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
        if user is not None and action == "release":
            changed = erased_users.unsuspend(find_tenant(tenant), user, actor=command_actor(), reason=reason)
            self.stdout.write(f"The user {user} is {'no longer' if changed else 'not'} suspended.")
            return
        if user is not None:
            who, suspend = f"The user {user}", partial(policy.suspend_user, find_owner(tenant, user))
        elif agent is not None:
            who, suspend = f"The agent {agent}", partial(policy.suspend_agent, find_tenant(tenant), agent)
        else:
            who, suspend = f"The tenant {tenant}", partial(policy.suspend_tenant, find_tenant(tenant))
        with self.naming_agents(find_tenant(tenant), [] if agent is None else [agent]):
            changed = suspend(action == "add", actor=command_actor(), reason=reason)
        states = ("already", "now") if action == "add" else ("not", "no longer")
        self.stdout.write(f"{who} is {states[changed]} suspended.")
