import asyncio
from argparse import ArgumentParser
from collections.abc import Iterator
from typing import Any

from django.core.management import BaseCommand, CommandError
from django.db.models import Q

from agenthost.agents import lifetimes, registry
from agenthost.health.readiness import Check, run_checks
from agenthost.management.base import add_agents_argument
from agenthost.runtime.schema import missing_migrations
from agenthost.server.startup import prepare_database, use_agents
from sessions_app.models import Approval, Session
from sessions_app.scopes import across_users


class Command(BaseCommand):
    help = "Run the readiness checks, and list the paused sessions that this code could not resume."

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
        stranded = [] if missing_migrations() else list(_stranded(fingerprints))
        for line in stranded:
            self.stdout.write(f"STRANDED  {line}")
        if failed := [check.name for check in checks if check.problems]:
            raise CommandError(f"Not ready: {', '.join(failed)}. The lines above give each cure.")
        if stranded:
            raise CommandError(
                f"This code could not resume {len(stranded)} paused session(s). Let them finish first, or "
                "keep the old workflow under its name and register the new one under another."
            )


async def _inspect() -> tuple[list[Check], dict[str, str]]:
    try:
        checks = await run_checks(opening_seconds=lifetimes.OPEN_SECONDS)
        agents = registry.agents.values()
        return checks, {agent.name: (await agent.inspection()).fingerprint for agent in agents}
    finally:
        await lifetimes.close_all()


def _stranded(fingerprints: dict[str, str]) -> Iterator[str]:
    resumable = Q(pk__in=[])
    for name, fingerprint in fingerprints.items():
        resumable |= Q(session__agent=name, fingerprint=fingerprint)
    with across_users():
        paused = Approval.objects.filter(decided_at=None, item_deleted=False).exclude(resumable)
        rows = Session.objects.filter(id__in=paused.values("session_id"), deleted_at=None)
        for session in rows.select_related("end_user", "tenant").order_by("id"):
            why = (
                "its workflow changed shape"
                if session.agent in fingerprints
                else "its agent is not registered"
            )
            yield f"{session.tenant} {session.address(session.end_user.user_id)}: {why}"
