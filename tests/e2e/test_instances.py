"""Several real processes on one database, killed and redeployed in the middle of turns."""

import signal
from concurrent.futures import ThreadPoolExecutor, as_completed

import httpx
import pytest

from checkpoints_app.models import Checkpoint, PruneRun
from sessions_app.models import Turn
from tests.support.client import events, text
from tests.support.database import rows
from tests.support.servers import wait_until

pytestmark = pytest.mark.e2e


def two(site):
    servers = [site.serve(wait=False) for _ in range(2)]
    return [server.wait_until_live() for server in servers]


def test_of_two_turns_on_one_conversation_only_one_reaches_the_agent(site, steps):
    callers = [server.user("alice") for server in two(site)]
    with ThreadPoolExecutor() as pool:
        replies = as_completed(pool.submit(caller.post, str(steps), conversation="c") for caller in callers)
        assert next(replies).result().json()["error"]["code"] == "conversation_locked"
        steps.go()
        assert next(replies).result().json()["status"] == "completed"
    assert steps.marks == "012"


def test_a_dead_processs_foreground_turn_fails_and_its_conversation_unlocks(site, steps):
    doomed, survivor = two(site)
    alice = survivor.user("alice")
    with ThreadPoolExecutor() as pool:
        pool.submit(doomed.user("alice").post, str(steps), conversation="c")
        steps.wait_for("01")
        doomed.kill()

    assert alice.wait({"id": rows(Turn)[0].response_id})["error"]["cause"] == "interrupted"
    steps.go()
    assert text(alice.say(str(steps), conversation="c")) == "step 0. step 1. step 2. "


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "drained"])
def test_a_background_turn_resumes_from_its_checkpoint_or_fails(site, steps, redis, how):
    site.env |= {"CELERY_BROKER_URL": redis.url, "AGENTHOST_DRAIN_SECONDS": "0.2"}
    worker, server = site.worker(), site.serve()
    alice = server.user("alice")
    other = alice.say("60", model="silent", background=True)
    alice.wait(other, until=["in_progress"])
    response = alice.say(str(steps), model="resumable", background=True)
    steps.wait_for("01")

    worker.send(how)
    worker.popen.wait(60)
    server.kill()
    steps.go()
    site.worker()
    alice = site.serve().user("alice")

    replay = list(events(alice.http.get(f"/responses/{response['id']}?stream=true").text.split("\n")))
    assert [event["sequence_number"] for event in replay] == list(range(len(replay)))
    assert (text(replay[-1]["response"]), steps.marks) == ("step 0. step 1. step 2. ", "0112")
    assert alice.wait(response) == replay[-1]["response"]
    assert alice.wait(other)["error"]["cause"] == (
        "interrupted" if how == signal.SIGKILL else "server_shutdown"
    )


@pytest.mark.sqlite_only
def test_a_turn_that_kills_its_worker_is_tried_a_bounded_number_of_times(site):
    site.env |= {"AGENTHOST_MAX_ATTEMPTS": "2", "AGENTHOST_LEASE_SECONDS": "1"}
    workers = [site.worker() for _ in range(3)]
    alice = site.serve().user("alice")

    assert alice.wait(alice.say(model="fatal", background=True))["error"]["cause"] == "interrupted"
    assert sum(worker.popen.poll() is not None for worker in workers) == 2


@pytest.mark.sqlite_only
def test_background_turns_run_while_the_broker_is_down(site, redis):
    site.env["CELERY_BROKER_URL"] = redis.url
    redis.stop()
    site.worker()
    alice = site.serve().user("alice")

    assert text(alice.wait(alice.say("0", model="silent", background=True))) == "before after"


@pytest.mark.sqlite_only
def test_sigterm_turns_readiness_off_and_lets_running_turns_finish(site, steps):
    server = site.serve()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(server.user("alice").stream, str(steps))
        steps.wait_for("01")
        server.send(signal.SIGTERM)
        wait_until(lambda: httpx.get(f"{server.url}/readiness").status_code == 503)
        assert server.user("bob").refusal() == (503, "server_draining")
        steps.go()

    assert running.result()[-1]["type"] == "response.completed"
    assert server.popen.wait(60) == 0


@pytest.mark.parametrize("broker", ["none", "redis"])
def test_the_schedule_prunes_through_a_real_worker(site, steps, request, broker):
    site.env |= {"AGENTHOST_PRUNE_GRACE_SECONDS": "0", "AGENTHOST_PRUNE_INTERVAL_SECONDS": "0.5"}
    if broker == "redis":
        site.env["CELERY_BROKER_URL"] = request.getfixturevalue("redis").url
        site.start("beat")
        site.worker()
    steps.go()

    site.serve(worker=broker == "none").user("alice").say(str(steps))

    wait_until(lambda: sum(run.checkpoints_deleted for run in PruneRun.objects.filter(scheduled=True)) == 2)
    assert [row.position for row in rows(Checkpoint)] == [3]


def test_a_retry_gets_the_first_turn_on_another_instance_and_after_a_restart(site, steps):
    first, second = two(site)
    request = {"url": "/responses", "json": {"input": str(steps)}, "headers": {"idempotency-key": "k"}}
    with pytest.raises(httpx.ReadTimeout):
        first.user("alice").http.post(**request, timeout=httpx.Timeout(60, read=1))
    [left] = wait_until(lambda: rows(Turn, awaited_until__isnull=False))
    with ThreadPoolExecutor() as pool:
        retry = pool.submit(second.user("alice").http.post, **request)
        wait_until(lambda: rows(Turn, awaited_until__gt=left.awaited_until))
        steps.go()
        answer = retry.result().json()
    first.kill()
    second.kill()

    assert (answer["id"], answer["status"]) == (left.response_id, "completed")
    assert site.serve().user("alice").http.post(**request).json() == answer
    assert steps.marks == "012"
