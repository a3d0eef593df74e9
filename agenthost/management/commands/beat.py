from typing import Any

from django.core.management import BaseCommand

from agenthost.server import schedule


class Command(BaseCommand):
    help = "Run the pruning schedule alone, for workers that run without --beat."

    def handle(self, **options: Any) -> None:
        schedule.thread().run()
