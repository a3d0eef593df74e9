import json
from argparse import ArgumentParser
from typing import Any

from agenthost.governance import prices
from agenthost.management.actions import ActionCommand, add_action_arguments
from agenthost.management.base import add_tenant_argument, command_actor, find_tenant


class Command(ActionCommand):
    help = "Show or change the prices from which `usage` works out costs."

    def add_arguments(self, parser: ArgumentParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        add_tenant_argument(actions.add_parser("list", help="Print the prices as JSON Lines."))
        change = actions.add_parser("set", help="Give an agent a price. Earlier days keep theirs.")
        change.add_argument("--input", required=True, metavar="PRICE", help="For a million input tokens.")
        change.add_argument("--output", required=True, metavar="PRICE", help="For a million output tokens.")
        change.add_argument("--since", metavar="DAY", help="Its first UTC day. Defaults to today.")
        remove = actions.add_parser("remove", help="Remove an agent's prices.")
        remove.add_argument("--since", metavar="DAY", help="Only the one that starts on this day.")
        for one in (change, remove):
            one.add_argument("agent")
            add_action_arguments(one, needs_reason=False)

    def handle(self, *, action: str, tenant: str, **options: Any) -> None:
        row = find_tenant(tenant)
        if action == "list":
            found = prices.of(row)
        else:
            which = {name: options[name] for name in ("agent", "since", "reason")} | {
                "actor": command_actor()
            }
            if action == "set":
                with self.naming_agents(row, [options["agent"]]):
                    prices.refuse_misspelt(row, options["agent"])
                    found = [prices.set_price(row, input=options["input"], output=options["output"], **which)]
            else:
                found = prices.remove(row, **which)
        for price in found:
            self.stdout.write(json.dumps(prices.describe(price)))
