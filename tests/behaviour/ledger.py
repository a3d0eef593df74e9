"""The effect of the `pay` tool, in a file, so that it can be counted across processes."""

import json
from pathlib import Path

import agenthost


class Ledger:
    def __init__(self, path):
        self.path = Path(path)
        self.path.touch()

    def pay(self, amount: int) -> str:
        """Pay an amount."""
        with self.path.open("a") as file:
            file.write(json.dumps([agenthost.current_turn().user_id, amount]) + "\n")
        return f"receipt {amount}"

    @property
    def entries(self):
        return [tuple(json.loads(line)) for line in self.path.read_text().splitlines()]

    @property
    def paid(self):
        return [amount for _, amount in self.entries]
