from typing import Any

from agenthost.governance.reconciling import reconcile
from agenthost.management.actions import ActionCommand
from agenthost.management.base import command_actor


class Command(ActionCommand):
    help = "After a restore by other means, apply what the ledger has and the database lacks."
    needs_reconciled = False

    def handle(self, **options: Any) -> None:
        self.stdout.write("\n".join(reconcile(actor=command_actor())))
