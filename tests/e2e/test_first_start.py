"""Processes that start together on files that nobody has prepared yet."""

import pytest

pytestmark = [pytest.mark.e2e, pytest.mark.sqlite_only]

# Forked and released at one barrier, since whole workers seldom arrive close enough together to collide.
RACE = """
import multiprocessing, tempfile
import kombu.transport.sqlalchemy
from django.conf import settings
from agenthost.celery import QUEUE, celery_app

forking = multiprocessing.get_context("fork")

def reach_the_queue(together):
    together.wait()
    celery_app().connection_for_write().default_channel.queue_declare(QUEUE)

for _ in range(5):
    with tempfile.TemporaryDirectory() as folder:
        settings.CELERY_BROKER_URL = f"sqla+sqlite:///{folder}/broker.sqlite3"
        together = forking.Barrier(4)
        racers = [forking.Process(target=reach_the_queue, args=[together]) for _ in range(4)]
        for racer in racers:
            racer.start()
        for racer in racers:
            racer.join()
            print(racer.exitcode, end="")
"""


def test_every_process_reaches_a_new_embedded_broker(deployment):
    raced = deployment.run("shell", "--no-imports", "-c", RACE)
    assert raced.stdout == "0" * 20, raced.stderr


def test_one_of_several_servers_prepares_a_new_data_directory(deployment, tmp_path):
    deployment.env |= {"AGENTHOST_DATA_DIR": str(tmp_path / "new"), "CELERY_BROKER_URL": ""}
    servers = [deployment.serve(wait=False) for _ in range(3)]

    for server in servers:
        assert server.wait_until_live().user("alice").say()["status"] == "completed"
    assert sum("Password:" in server.log for server in servers) == 1
