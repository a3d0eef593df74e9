"""Reads what is stored once the faults are over: turns as their users would, and the rest from the tables."""

import random
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import httpx

from tests.chaos import retrieving
from tests.chaos.client import tries
from tests.chaos.record import Ending, digest
from tests.support.client import Caller, events

# In plain logs and in JSON.
_CRASH = re.compile(r'(?: ERROR |"message": ")A (?:request|round of upkeep) failed')
# A webhook's fifth attempt comes a minute after its fourth, and its sixth five minutes later.
SETTLING_SECONDS = 420
# About how many turns of a long run are read back through the API.
THROUGH_THE_API = 2000


class StoredApproval(NamedTuple):
    status: str
    reviewer: str
    # The turn that took the decision.
    next_id: str | None
    # Whether that turn ran once, and completed.
    was_undisturbed: bool


@dataclass
class Findings:
    # By id, each turn that its user can retrieve, and each background stream's digest.
    endings: dict = field(default_factory=dict)
    streams: dict = field(default_factory=dict)
    shown_to_outsider: list = field(default_factory=list)
    # Each run of a tool: the message that it was for, and its turn.
    effects: list = field(default_factory=list)
    # Names of logs. The first has each with its first unhandled error.
    crashes: dict = field(default_factory=dict)
    ended_by_themselves: list = field(default_factory=list)
    leases_until_all_ended: float = 0


@dataclass
class Governance:
    """What only the production layout has."""

    # By id: each background turn's status, and each approval.
    background: dict
    approvals: dict
    # The approval of each audit entry that tells of a reviewer's decision.
    audited_decisions: list
    # Each with its id, its subject and whether it is finished.
    receipts: list
    # The users whom any row names.
    subjects: set
    # The number, MAC and action of each audit entry.
    audit: list
    # The number and MAC of each of the ledger's entries, in its order, and whether it has a fact.
    ledger: list
    # What the commands `audit verify` and `reconcile` said, if they failed.
    failed_commands: list
    # The same `subjects` in the restored snapshot, and the approvals whose tools could run there.
    restored_subjects: set
    restored_approvals: set


def read_turns(site, record):
    site.replace_ended()
    found = Findings(ended_by_themselves=site.ended_by_themselves)
    found.effects = [tuple(line.split("\t")) for line in site.effects.read_text().splitlines()]
    instances = [Caller(url, key=site.key).http for url in site.urls]

    def get(user, path):
        for _ in tries():
            with suppress(httpx.TransportError):
                reply = random.choice(instances).get(path, headers={"x-agent-user-id": user})
                if reply.status_code not in (429, 503):
                    return reply if reply.is_success else None
        raise TimeoutError(f"GET {path} was never answered.")

    def retrieve(request):
        return (reply := get(request[0], f"/responses/{request[1]}")) and Ending.of(reply.json())

    def replay(seen):
        if reply := get(seen.user, f"/responses/{seen.id}?stream=true"):
            found.streams[seen.id] = digest(list(events(reply.text.split("\n"))))

    def note(requests, endings):
        for number, ((user, turn_id), ending) in enumerate(zip(requests, endings, strict=True), 1):
            if ending and user == record.turns[turn_id].user:
                found.endings[turn_id] = ending
            elif ending:
                found.shown_to_outsider.append(turn_id)
            if number % 20_000 == 0:
                print(f"Read {number} of {len(requests)}.", flush=True)

    turns = list(record.turns.values())
    own = [(seen.user, seen.id) for seen in turns]
    foreign = [("u1" if seen.user == "u0" else "u0", seen.id) for seen in turns[::10]]
    every = max(10, len(turns) // THROUGH_THE_API) if site.reads_in_bulk else 1
    sample = own[::every] + foreign[:: max(every // 10, 1)]
    print(f"Reading back {len(turns)} turns.", flush=True)
    with ThreadPoolExecutor(4) as pool:
        note(sample, pool.map(retrieve, sample))
        list(pool.map(replay, [seen for seen in turns if seen.streams]))
    if rest := sorted({*own, *foreign} - {*sample}):
        environment = site.deployment.env | {"DATABASE_URL": site.postgres.url("chaos")}
        note(rest, retrieving.endings(environment, rest))
    for process in site.deployment.processes:
        if crash := _CRASH.search(log := process.log):
            found.crashes[process.log_path.name] = log[crash.start() : crash.start() + 6000]
    return found


def read_governance(site):
    """It ends the site's processes, since the last step restores a snapshot beside the same ledger."""
    head = _wait_for_what_is_owed(site)
    site.kill_all()
    ledger = site.ledger.sql(
        "SELECT number, mac, facts <> '' FROM agenthost_ledger ORDER BY position", "ledger"
    )
    approvals = site.sql(
        "SELECT a.public_id, a.status, a.decider_name, t.response_id,"
        " t.status = 'completed' AND t.attempts_left = 2"
        " FROM sessions_app_approval a LEFT JOIN sessions_app_turn t ON t.id = a.decided_by_id"
    )
    decisions = site.sql(
        "SELECT details->>'approval' FROM sessions_app_auditentry"
        " WHERE action IN ('approval.approved', 'approval.denied') AND details->>'decider' = 'reviewer'"
    )
    audit = site.sql(f"SELECT id, mac, action FROM sessions_app_auditentry WHERE id <= {head} ORDER BY id")
    commands = [
        site.deployment.run("audit", "verify"),
        site.deployment.run("reconcile", DATABASE_URL=site.snapshot.url("chaos")),
    ]
    print("The restored snapshot:", " ".join(commands[-1].stdout.splitlines()))
    usable = "SELECT public_id FROM sessions_app_approval WHERE decided_at IS NULL OR unused"
    return Governance(
        background=dict(site.sql("SELECT response_id, status FROM sessions_app_turn WHERE background")),
        approvals={row[0]: StoredApproval(*row[1:]) for row in approvals},
        audited_decisions=[approval for (approval,) in decisions],
        receipts=site.sql("SELECT public_id, subject, finished_at IS NOT NULL FROM agenthost_erasure"),
        subjects=_subjects(site.postgres),
        audit=audit,
        ledger=[entry for entry in ledger if entry[0] <= head],
        failed_commands=[done.stderr for done in commands if done.returncode],
        restored_subjects=_subjects(site.snapshot),
        restored_approvals={approval for (approval,) in site.snapshot.sql(usable, "chaos")},
    )


def _wait_for_what_is_owed(site):
    """Returns the newest audit entry that counts. If the time runs out, the checks name what is missing."""
    deadline = time.monotonic() + SETTLING_SECONDS
    owed = (
        "SELECT 1 FROM sessions_app_delivery WHERE due_at IS NOT NULL"
        " UNION SELECT 1 FROM agenthost_erasure WHERE finished_at IS NULL"
        " UNION SELECT 1 FROM sessions_app_approval WHERE unused"
        " UNION SELECT 1 FROM sessions_app_turn WHERE lease_expires_at IS NOT NULL"
    )
    print("Waiting for the last webhooks, erasures and entries of the ledger.", flush=True)
    while site.sql(owed) and time.monotonic() < deadline:
        time.sleep(0.5)
    # Prunes go on adding entries, so the comparison ends here.
    [(head,)] = site.sql("SELECT max(id) FROM sessions_app_auditentry")
    newest = f"SELECT 1 FROM agenthost_ledger WHERE number >= {head}"
    deadline = time.monotonic() + 60
    while not site.ledger.sql(newest, "ledger") and time.monotonic() < deadline:
        time.sleep(0.5)
    return head


def _subjects(cluster):
    tables = "SELECT table_name FROM information_schema.columns WHERE column_name = 'end_user_id'"
    parts = [f"SELECT end_user_id FROM {table}" for (table,) in cluster.sql(tables, "chaos")]
    rows = cluster.sql(" UNION ".join(["SELECT id FROM sessions_app_enduser", *parts]), "chaos")
    return {subject for (subject,) in rows}
