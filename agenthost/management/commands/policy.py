import json
from argparse import SUPPRESS, ArgumentParser
from typing import Any

from django.core.management import CommandError

from agenthost.governance import policy
from agenthost.management.actions import ActionCommand, add_action_arguments
from agenthost.management.base import add_tenant_argument, command_actor, find_tenant
from sessions_app.models import Tenant


def number_or_none(text: str) -> int | None:
    """argparse puts this function's name into its message for a bad value."""
    return None if text.lower() == "none" else int(text)


def names_or_none(text: str) -> list[str] | None:
    return None if text.lower() == "none" else [name.strip() for name in text.split(",")]


class Command(ActionCommand):
    help = "Show or change a tenant's agents, retention, limits and handling of store: false."

    def add_arguments(self, parser: ArgumentParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        add_tenant_argument(actions.add_parser("show", help="Print the policy as JSON."))
        change = actions.add_parser("set", help="Change the values that are given. `none` lifts a limit.")
        add_action_arguments(change, needs_reason=False)
        change.add_argument(
            "--unstored",
            choices=Tenant.Unstored.values,
            default=SUPPRESS,
            help="What a request with store: false gets.",
        )
        change.add_argument(
            "--agents",
            type=names_or_none,
            default=SUPPRESS,
            metavar="A,B",
            help="The only agents that this tenant may use.",
        )
        for field in Tenant._meta.fields:
            if field.name in policy.FIELDS:
                flag = f"--{field.name.replace('_', '-')}"
                change.add_argument(
                    flag, type=number_or_none, default=SUPPRESS, metavar="N", help=str(field.help_text)
                )

    def handle(self, *, action: str, tenant: str, **options: Any) -> None:
        if action == "set":
            values = {name: options[name] for name in policy.KEYS if name in options}
            if not values:
                raise CommandError("Give a value to set. `agenthost policy set --help` lists them.")
            with self.naming_agents(row := find_tenant(tenant), values.get("agents") or []):
                policy.refuse_mistyped_agents(row, values)
                policy.change(row, values, actor=command_actor(), reason=options["reason"])
        self.stdout.write(json.dumps(policy.describe(find_tenant(tenant)), indent=2))
