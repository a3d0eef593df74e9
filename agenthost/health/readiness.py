"""The readiness checks. They call no model, run no turn, and leave nothing written."""

import asyncio
import secrets
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from django.core.exceptions import ImproperlyConfigured
from django.db import DatabaseError

from agenthost.agents import registry
from agenthost.agents.adapter import RESOURCES, STORED_OUTPUT, WORKFLOW_CHECKPOINTING
from agenthost.health import workers
from agenthost.runtime import gate, schema, threads
from agenthost.toolboxes import health
from sessions_app import db, isolation, keyring, outages
from sessions_app.database import connection
from sessions_app.ledger import store as ledger
from sessions_app.models import Ballast

ANSWER_SECONDS = 4
ROOM_BYTES = 2**20
UNROTATED = (
    "The stored keys are wrapped by another secret than AGENTHOST_SECRET_KEY. Keep that one among the "
    "fallbacks until `agenthost secret rotate` has run."
)


@dataclass(frozen=True)
class Check:
    """`problems` make the instance unready, and `notes` only inform."""

    name: str
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # True if the notes tell of a fault that is not this instance's.
    warns: bool = False


async def run_checks(*given: Check, opening_seconds: float = 0.5) -> list[Check]:
    """All checks, with the caller's own. An adapter's problem joins whichever has its name."""
    checks = await _stored_checks()
    checks += [await _ledger_check(can_read=not any(check.problems for check in checks)), *given]
    if stuck := threads.stuck():
        agents = ", ".join(sorted({agent for agent, _ in stuck}))
        checks.append(Check("threads", notes=[f"{stuck.total()} threads of {agents} are stuck."], warns=True))
    if toolboxes := [box for agent in registry.every() for box in agent.toolboxes]:
        down = await health.notes(toolboxes)
        checks.append(Check("toolboxes", notes=down, warns=bool(down)))
    found = {agent.label: its.problems for agent, its in (await registry.open_all(opening_seconds)).items()}
    unopened = [its[RESOURCES] for its in found.values() if RESOURCES in its]
    if 0 < len(unopened) < len(found):  # One agent's outage must not take the others out of service.
        checks.append(Check(RESOURCES, notes=unopened, warns=True))
        found = {name: its for name, its in found.items() if RESOURCES not in its}
    names = dict.fromkeys(
        [WORKFLOW_CHECKPOINTING, STORED_OUTPUT, *(name for its in found.values() for name in its)]
    )
    for name in names:
        problems = [f"{agent}: {its[name]}" for agent, its in found.items() if name in its]
        if same := next((check for check in checks if check.name == name), None):
            same.problems.extend(problems)
        else:
            checks.append(Check(name, problems))
    return checks


async def _stored_checks() -> list[Check]:
    try:
        # The first look at the migrations takes a while, and has only the database's own limit.
        async with asyncio.timeout(ANSWER_SECONDS if schema.was_complete() else None):
            checks = await asyncio.wrap_future(db.ahead(_read_checks, writing=False))
            if not any(check.problems for check in checks):
                await asyncio.wrap_future(db.ahead(_try_writing, writing=True))
                outages.was_full.clear()
            return checks
    except (db.DatabaseUnavailable, isolation.NotIsolated) as error:
        cause = str(error)
    except (DatabaseError, TimeoutError) as error:
        cause = str(outages.unavailable(error))
    unchecked = ["Not checked, since the database is unavailable."]
    return [Check("database", [cause]), Check("migrations", [*unchecked]), Check("secret", [*unchecked])]


async def _ledger_check(*, can_read: bool) -> Check:
    if not can_read:
        return Check("ledger", notes=["Not checked, since another check fails."])
    try:
        if ledger.configured() is None:
            notes = ["There is none, so a restore would undo later erasures and revocations."]
        else:
            notes = []
        state = await gate.fresh_state()
    except (db.DatabaseUnavailable, ImproperlyConfigured) as error:
        return Check("ledger", [str(error)])
    if state.is_down:
        notes.append(f"{ledger.LedgerDown()} It lacks up to {state.lag} audit entries.")
    return Check("ledger", [state.problem] if state.problem else [], notes, bool(notes))


def _try_writing() -> None:
    if outages.was_full.is_set():
        Ballast.objects.create(data=secrets.token_hex(ROOM_BYTES // 2))
    # A database that is read-only refuses this even with no row to delete.
    with connection.cursor() as cursor:
        cursor.execute(f"DELETE FROM {Ballast._meta.db_table} WHERE id > 0")


def _sqlite_problems() -> list[str]:
    file = Path(connection.settings_dict["NAME"])
    is_full = file.exists() and shutil.disk_usage(file).free < ROOM_BYTES
    if cause := outages.too_old() or (outages.FULL if is_full else None):
        outages.log(cause)
    return [cause] if cause else []


def _read_checks() -> list[Check]:
    database = Check("database", _sqlite_problems() if connection.vendor == "sqlite" else [])
    if missing := schema.missing_migrations():
        behind = Check("migrations", [f"{missing} are not applied. Run `agenthost migrate`."])
        return [database, behind, Check("secret", ["Not checked, since migrations are missing."])]
    if problem := schema.upgraded_problem():
        return [database, Check("migrations", [problem]), Check("secret", notes=["Not checked."])]
    try:
        keyring.load()
    except keyring.WrongSecret as error:
        return [database, Check("migrations"), Check("secret", [str(error)])]
    working, unrotated = workers.survey(), bool(keyring.under_old_secrets())
    return [
        database,
        Check("migrations"),
        Check("secret", [], [UNROTATED] if unrotated else [], unrotated),
        Check("workers", [], [str(working)], not working.alive),
    ]
