"""Compares what clients were told with what is stored."""

import json
from collections import Counter

from tests.support.client import Caller, events, items

# The refusals that a client may meet while instances and the database come and go.
EXPECTED = {
    "approval_already_used",
    "conversation_locked",
    "database_unavailable",
    "failed_after_tool",
    "server_draining",
}


def violations(site, record):
    callers = {user: Caller(site.urls[0], user).http for user in {told.user for told in record.turns}}
    effects = Counter(site.ledger.read_text().splitlines())
    yield from (f"{said!r} was paid {times} times" for said, times in effects.items() if times > 1)
    yield from (f"clients were refused with {kind}" for kind in record.refusals if kind[1] not in EXPECTED)
    for process in site.deployment.processes:
        _, failed, rest = process.log.partition(" ERROR A r")  # A request, or a round of upkeep.
        if failed:
            yield f"{process.log_path.name} logged{failed}{rest[:6000]}"
    for name, process in site.running.items():
        if process.popen.poll() is not None:
            yield f"{name} ended by itself: {process.log[-500:]}"
    for number, told in enumerate(record.turns):
        outsider = next(caller for user, caller in callers.items() if user != told.user)
        if number % 10 == 0 and outsider.get(f"/responses/{told.id}").status_code != 404:
            yield f"{told.id} is visible to another user"
        yield from (f"{told.id} {fault}" for fault in _faults_of(told, callers[told.user], effects))


def _faults_of(told, caller, effects):
    reply = caller.get(f"/responses/{told.id}")
    if reply.status_code != 200:
        yield "was acknowledged and is lost"
        return
    stored = reply.json()
    if not told.endings:
        yield "never ended for its client"
    for ending in told.endings:
        if ending != stored:
            yield f"was reported as {ending['status']} and is stored differently, as {stored['status']}"
    if told.frames:
        replay = caller.get(f"/responses/{told.id}?stream=true").text.split("\n")
        numbers = [frame["sequence_number"] for frame in told.frames]
        if numbers != list(range(len(numbers))) or list(events(replay)) != told.frames:
            yield "was streamed with a gap, a repeat or a change"
    if stored["status"] != "completed":
        return
    given = json.loads(items(stored, "message")[-1]["content"][0]["text"])
    if {given["user"], *(said.split()[0] for said in given["heard"] + given["state"])} != {told.user}:
        yield "was given another user's data"
    if given["state"] != given["heard"] or told.history not in (None, given["heard"]):
        yield "was given the wrong history or state"
    results = [call for call in items(stored, "mcp_call") if call["status"] == "completed"]
    if told.approves and results and not effects[told.approves]:
        yield "reports a payment that was not made"
