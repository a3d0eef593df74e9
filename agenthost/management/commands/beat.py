from typing import Any

from agenthost.management.base import NoPagesCommand
from agenthost.server import schedule


class Command(NoPagesCommand):
    help = "Run the pruning schedule alone, for workers that run without --beat."

    def handle(self, **options: Any) -> None:
        schedule.thread().run()
