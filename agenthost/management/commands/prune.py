import json
from argparse import ArgumentParser
from typing import Any

from django.core.management import CommandError
from rich.console import Console
from rich.progress import Progress

from agenthost.governance import pruning
from agenthost.management.base import DatabaseCommand, command_actor


class Command(DatabaseCommand):
    help = "Delete obsolete checkpoints, expired sessions and memory, and old stream events now."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--dry-run", action="store_true", help="Count, and delete nothing.")
        parser.add_argument("--accept-clock", action="store_true", help="Confirm that the time is right.")
        parser.add_argument("--json", action="store_true", dest="as_json")

    def handle(self, *, dry_run: bool, as_json: bool, **options: Any) -> None:
        console = Console(stderr=True)
        with Progress(console=console, disable=not console.is_terminal, redirect_stdout=False) as bar:
            task = bar.add_task("Batches", total=None)
            run = pruning.prune(
                actor=command_actor(),
                dry_run=dry_run,
                accept_clock=options["accept_clock"],
                progress=lambda done, total: bar.update(task, completed=done, total=total),
            )
        if run.refusal:
            raise CommandError(f"Nothing was pruned. {run.refusal}")
        summary = (
            f"{'Would delete' if dry_run else 'Deleted'} {run.checkpoints_deleted} checkpoints, "
            f"{run.sessions_expired} expired sessions and {run.memories_expired} expired memories, "
            f"freeing {run.bytes_freed} bytes."
        )
        self.stdout.write(json.dumps(pruning.totals(run)) if as_json else summary)
        if run.failures:
            raise CommandError(
                f"{run.failures} of its batches failed, for the causes above. The rest is done."
            )
