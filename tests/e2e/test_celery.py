"""Celery's own commands, on a real broker."""

import signal
from datetime import timedelta

import httpx
import pytest
from django.db.models import F

from agenthost.governance import erasure, policy
from checkpoints_app.models import PruneRun
from sessions_app.models import EndUser, Heartbeat, Session
from tests.governance.people import tenant
from tests.quick.turns import say
from tests.support.client import ok
from tests.support.database import change, new_key, rows
from tests.support.servers import wait_until

pytestmark = pytest.mark.e2e


@pytest.mark.postgresql_only
def test_stock_workers_take_turns_answer_inspect_and_share_a_prune(deployment, redis):
    policy.change(tenant(), {"retention_days": 1}, actor="test")
    for number in range(24):
        say(f"idle{number}")
    change(Session, {"active_at": F("active_at") - timedelta(days=2)})
    deployment.env |= {"CELERY_BROKER_URL": redis.url, "AGENTHOST_BATCH_SIZE": "40"}
    workers = [
        deployment.celery("worker", "--loglevel", "info", "--hostname", name) for name in ("a@x", "b@x")
    ]
    alice = deployment.serve().user("alice")
    wait_until(lambda: all("ready." in worker.log for worker in workers), what="the workers")

    inspect = deployment.celery("inspect", "registered", "--timeout", "20", "--destination", "a@x,b@x")
    deployment.celery("beat")
    assert alice.wait(alice.say(model="echo", background=True))["status"] == "completed"
    wait_until(PruneRun.objects.exclude(finished_at=None).exists, what="the prune")

    assert (PruneRun.objects.get().sessions_expired, len(rows(Session))) == (24, 1)
    assert all("Task agenthost.expire_sessions" in worker.log for worker in workers)
    assert (inspect.popen.wait(60), inspect.log.split().count("agenthost.erase")) == (0, 2)
    for worker in workers:
        worker.send(signal.SIGTERM)
    assert [worker.popen.wait(60) for worker in workers] == [0, 0]
    assert not Heartbeat.objects.exists(), "Each has drained and signed off."


@pytest.mark.parametrize("broker", ["none", "redis"])
def test_a_request_hands_a_long_erasure_to_a_task(deployment, request, broker):
    for _ in range(erasure.STEPS_AT_ONCE + 5):
        say("long", conversation="c")
    say("short")
    deployment.env |= {"AGENTHOST_BATCH_SIZE": "10", "AGENTHOST_BATCH_PAUSE_SECONDS": "0"}
    if broker == "redis":
        deployment.env["CELERY_BROKER_URL"] = request.getfixturevalue("redis").url
        deployment.worker()
    headers = {"authorization": f"Bearer {new_key(operator=True)}"}
    with httpx.Client(
        base_url=f"{deployment.serve().url}/ops/v1", headers=headers, timeout=60, trust_env=False
    ) as ops:
        short, long = (ops.delete(f"/users/{name}?reason=Asked") for name in ("short", "long"))

        assert (short.status_code, long.status_code) == (200, 202)
        wait_until(lambda: ok(ops.get(f"/erasures/{long.json()['id']}"))["status"] == "completed")
    assert (rows(EndUser), PruneRun.objects.count()) == ([], 0)
