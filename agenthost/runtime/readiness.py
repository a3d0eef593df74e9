"""The readiness checks. They call no model, run none of an agent's code paths, and write nothing."""

from dataclasses import dataclass, field

from django.db import DatabaseError, connection
from django.db.migrations.executor import MigrationExecutor

from agenthost.agents import registry
from agenthost.agents.adapter import STORED_OUTPUT, WORKFLOW_CHECKPOINTING
from agenthost.toolboxes import health
from sessions_app import db, isolation, seals

_migrated = False


@dataclass(frozen=True)
class Check:
    """`problems` make the instance unready, and `notes` only inform."""

    name: str
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


async def run_checks() -> list[Check]:
    try:
        checks = await db.read(database_checks)
    except (db.DatabaseUnavailable, DatabaseError, isolation.NotIsolated) as error:
        unchecked = ["Not checked, since the database is unavailable."]
        silent = "The database does not answer. Check DATABASE_URL and the server."
        down = Check("database", [str(error) if isinstance(error, isolation.NotIsolated) else silent])
        checks = [down, Check("migrations", unchecked), Check("secret", unchecked)]
    found = {name: (await agent.inspection()).problems for name, agent in list(registry.agents.items())}
    for check in (WORKFLOW_CHECKPOINTING, STORED_OUTPUT):
        checks.append(Check(check, [f"{name}: {its[check]}" for name, its in found.items() if check in its]))
    if toolboxes := [box for agent in registry.agents.values() for box in agent.toolboxes]:
        checks.append(Check("toolboxes", notes=await health.notes(toolboxes)))
    return checks


def database_checks() -> list[Check]:
    with connection.cursor() as cursor:
        cursor.execute("SELECT 1")
    if missing := missing_migrations():
        behind = Check("migrations", [f"{missing} are not applied. Run `agenthost migrate`."])
        return [Check("database"), behind, Check("secret", ["Not checked, since migrations are missing."])]
    try:
        seals.seal(("readiness",))
    except seals.WrongSecret as error:
        return [Check("database"), Check("migrations"), Check("secret", [str(error)])]
    return [Check("database"), Check("migrations"), Check("secret")]


def missing_migrations() -> int:
    """How many are not applied. Reading them is slow, so it stops once there are none."""
    global _migrated
    if _migrated:
        return 0
    executor = MigrationExecutor(connection)
    missing = len(executor.migration_plan(executor.loader.graph.leaf_nodes()))
    _migrated = missing == 0
    return missing
