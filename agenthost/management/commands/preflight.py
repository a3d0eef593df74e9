import asyncio
from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand, CommandError

from agenthost.agents import lifetimes, registry
from agenthost.health import versions
from agenthost.health.readiness import Check, run_checks
from agenthost.management.base import add_agents_argument
from agenthost.runtime.schema import missing_migrations
from agenthost.server.startup import prepare_database, use_agents


class Command(BaseCommand):
    help = "Run the readiness checks, and say which versions the paused sessions still need."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add_agents_argument(parser)

    def handle(self, *, agents: str | None, **options: Any) -> None:
        use_agents(agents)
        prepare_database()
        checks, fingerprints = asyncio.run(_inspect())
        for check in checks:
            self.stdout.write(f"{'FAIL' if check.problems else 'ok':4}  {check.name}")
            for detail in check.problems + check.notes:
                self.stdout.write(f"      {detail}")
        stranded = []
        if not missing_migrations():
            for verdict, line in versions.summary():
                self.stdout.write(f"{verdict}  {line}")
            for line in versions.unfinished_renames():
                self.stdout.write(f"note  {line}")
            stranded = list(versions.stranded(fingerprints))
        for line in stranded:
            self.stdout.write(f"STRANDED  {line}")
        if failed := [check.name for check in checks if check.problems]:
            raise CommandError(f"Not ready: {', '.join(failed)}. The lines above give each cure.")
        if stranded:
            raise CommandError(
                f"This code could not resume {len(stranded)} paused session(s). Let them finish first, or "
                "keep the old code registered under the version that it had, and register the new code after "
                'it with another `version`. The default is "1". For a new name, run `agents rename`.'
            )


async def _inspect() -> tuple[list[Check], dict[registry.Agent, str]]:
    try:
        checks = await run_checks(opening_seconds=lifetimes.OPEN_SECONDS)
        return checks, {agent: (await agent.inspection()).fingerprint for agent in registry.every()}
    finally:
        await lifetimes.close_all()
