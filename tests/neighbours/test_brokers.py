"""Redis dies. RabbitMQ restarts, and runs out of memory."""

import signal
from contextlib import suppress

import kombu
import psutil
import pytest
from django.utils import timezone

from agenthost.celery import app
from checkpoints_app.models import PruneRun
from tests.support.servers import RabbitMQ, wait_until

pytestmark = [pytest.mark.e2e, pytest.mark.sqlite_only]


def pruning_runs():
    since = timezone.now()
    wait_until(PruneRun.objects.filter(started_at__gt=since).exists, 120, "pruning")


def test_a_worker_can_drop_its_connection_when_redis_dies_before_it_has_acknowledged_a_message(redis):
    connection, queue, received = app.connection_for_read(redis.url), kombu.Queue("tasks"), []
    connection.Consumer([queue], on_message=received.append).consume()
    # A worker has a second channel, for control messages.
    connection.Consumer([kombu.Queue("control")], channel=connection.channel()).consume()
    connection.Producer().publish({}, routing_key="tasks")
    connection.drain_events(timeout=60)
    with suppress(TimeoutError):  # It is now waiting for the next message.
        connection.drain_events(timeout=0.01)
    redis.stop()

    # What Celery does before it connects again. An error here ends the worker.
    connection.collect()
    connection.close()
    assert [message.acknowledged for message in received] == [False]


# One story, since each start of RabbitMQ takes many seconds.
@pytest.mark.timeout(600)
def test_a_restart_heals_and_a_memory_alarm_does_not_keep_serve_from_ending(deployment):
    with RabbitMQ() as rabbit:
        server = deployment.serve(
            worker=True,
            CELERY_BROKER_URL=rabbit.url,
            AGENTHOST_PRUNE_INTERVAL_SECONDS="1",
            AGENTHOST_SHUTDOWN_DELAY_SECONDS="0",
        )
        alice = server.user("alice")

        def background_turns_run():
            assert alice.wait(alice.say(background=True))["status"] == "completed"

        pruning_runs()
        sockets = [one for its in rabbit.processes for one in psutil.Process(its.pid).net_connections()]
        assert {one.laddr.ip for one in sockets} <= {"127.0.0.1", "::1"}
        [worker] = psutil.Process(server.pid).children()

        rabbit.stop()
        background_turns_run()
        rabbit.start()
        pruning_runs()
        assert worker.is_running()

        rabbit.control("set_vm_memory_high_watermark", "absolute", "1")

        def both_publishers_are_blocked():
            background_turns_run()
            return rabbit.control("list_connections", "state").split().count("blocked") >= 2

        wait_until(both_publishers_are_blocked, 120, "the schedule and the nudge to be blocked")
        server.send(signal.SIGTERM)
        assert server.popen.wait(90) == 0
        assert not worker.is_running()
