"""Pruning takes only what nothing can reach, whenever it runs and wherever it stops."""

import asyncio
import json
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

import agenthost
from agenthost.governance import pruning
from checkpoints_app.models import Checkpoint, PruneRun
from sessions_app.models import Session, Tenant
from tests.support.client import decide, text
from tests.support.database import prune_now, rows
from tests.support.servers import wait_until


@pytest.fixture(autouse=True)
def gate():
    """The agent counts up by as many saves as its message says, and replies with where it started."""
    gate = threading.Event()

    @agenthost.agent("stepper", default=True)
    async def run(turn):
        start = (await turn.checkpoints.latest() or [0])[0]
        for step in range(int(turn.text or 0)):
            await turn.checkpoints.save(
                [start + step + 1, turn.options.get("metadata", {}).get("pad", "") * 2000]
            )
        while turn.instructions == "wait" and not gate.is_set():
            await asyncio.sleep(0.01)
        yield str(start)
        if turn.instructions == "pause":
            yield agenthost.ApprovalRequest("go", {})

    return gate


def positions():
    return [row.position for row in rows(Checkpoint)]


def test_middle_steps_go_and_each_run_records_what_it_freed(alice):
    alice.say("2", after=alice.say("3"))
    sizes = {row.position: row.stored_size for row in rows(Checkpoint)}

    dry, real = prune_now(dry_run=True), prune_now()

    assert positions() == [3, 5]
    freed = {
        "checkpoints_deleted": 3,
        "sessions_expired": 0,
        "memories_expired": 0,
        "bytes_freed": sizes[1] + sizes[2] + sizes[4],
    }
    assert pruning.totals(dry) == pruning.totals(real) == pruning.totals(PruneRun.objects.get()) == freed


def test_nothing_goes_within_the_grace_period(alice):
    alice.say("3")
    assert pruning.prune().checkpoints_deleted == 0
    assert prune_now().checkpoints_deleted == 2


def test_a_running_turn_keeps_all_that_it_wrote(alice, gate):
    response = alice.say("3", instructions="wait", background=True)
    wait_until(lambda: len(positions()) == 3)
    assert prune_now().checkpoints_deleted == 0

    gate.set()
    alice.wait(response)
    assert prune_now().checkpoints_deleted == 2


def test_a_run_costs_what_changed_and_not_what_is_stored(alice):
    def statements_after_one_change():
        alice.say("3")
        with CaptureQueriesContext(connection) as queries:
            assert prune_now().checkpoints_deleted == 2
        return len(queries)

    prune_now()  # From now on the ledger has an entry to compare.
    few = statements_after_one_change()
    for _ in range(20):
        alice.say("3")
    prune_now()

    assert statements_after_one_change() == few


def test_a_tenant_may_keep_only_its_newest_turns_resumable(alice):
    Tenant.objects.update(resumable_turns=2)
    root = alice.say("1")
    tip, paused = alice.say("1", after=root), alice.say("1", after=root, instructions="pause")
    chain = [root]
    for _ in range(4):
        chain.append(alice.say("1", after=chain[-1]))

    assert prune_now().checkpoints_deleted == 3
    for old in chain[:3]:
        assert alice.refusal("0", previous_response_id=old["id"]) == (400, "checkpoint_expired")
        assert alice.get(f"/responses/{old['id']}") == old
    assert [text(alice.say("0", after=kept)) for kept in (tip, *chain[3:])] == ["2", "4", "5"]
    assert text(alice.say(decide(paused), after=paused)) == "2"


def test_prunes_that_race_resumes_and_each_other_harm_nothing(alice, settings):
    settings.AGENTHOST_PRUNE_GRACE_SECONDS = settings.AGENTHOST_BATCH_PAUSE_SECONDS = 0
    over, chance, padded = threading.Event(), random.Random(1), {"metadata": {"pad": "x"}}
    turns = [(alice.say("3", **padded), 3)]

    def keep_pruning():
        deleted = 0
        while not over.wait(0.005):
            deleted += pruning.prune().checkpoints_deleted
        connection.close()
        return deleted

    with ThreadPoolExecutor() as pool:
        pruners = [pool.submit(keep_pruning) for _ in range(2)]
        try:
            for _ in range(40):
                parent, count = chance.choice(turns)
                turns.append((alice.say("7", after=parent, **padded), count + 7))
                assert text(turns[-1][0]) == str(count)
        finally:
            over.set()

    assert sum(pruner.result() for pruner in pruners) > 0
    assert [text(alice.say("0", after=turn)) for turn, _ in turns] == [str(count) for _, count in turns]


def test_concurrent_writers_get_one_order(alice):
    root = alice.say("1")
    with ThreadPoolExecutor() as pool:
        branches = list(pool.map(lambda _: alice.say("10", after=root), range(6)))

    assert positions() == list(range(1, 62))
    assert {text(alice.say("0", after=branch)) for branch in branches} == {"11"}


@pytest.mark.e2e
def test_a_prune_that_is_killed_half_way_is_finished_by_the_next(alice, deployment):
    responses = [alice.say("5", metadata={"pad": "x"}) for _ in range(150)]
    before = len(positions())
    slowly = {"AGENTHOST_PRUNE_GRACE_SECONDS": "0", "AGENTHOST_BATCH_SIZE": "1"}
    process = deployment.start("prune", **slowly, AGENTHOST_BATCH_PAUSE_SECONDS="0.5")
    wait_until(lambda: len(positions()) < before - 3)
    process.send(signal.SIGKILL)
    process.popen.wait()
    left = len(positions())

    finished = deployment.run("prune", "--json", AGENTHOST_PRUNE_GRACE_SECONDS="0")

    assert 0 < json.loads(finished.stdout)["checkpoints_deleted"] == left - len(positions())
    assert [run.finished_at is None for run in PruneRun.objects.order_by("id")] == [True, False]
    assert rows(Session, changed_at__isnull=False) == []
    assert {text(alice.say("0", after=response)) for response in responses} == {"5"}
