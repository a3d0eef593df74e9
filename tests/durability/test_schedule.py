"""The schedule of pruning, under wrong clocks."""

import time

import pytest

from checkpoints_app.models import PruneRun
from tests.support.clocks import YEAR, Clock
from tests.support.servers import wait_until

pytestmark = [pytest.mark.e2e, pytest.mark.sqlite_only]


def test_the_schedule_goes_on_whatever_the_clocks_of_beat_and_the_worker_do(deployment, tmp_path, redis):
    beats, workers = Clock(tmp_path / "beats"), Clock(tmp_path / "workers")
    deployment.env |= {"AGENTHOST_PRUNE_INTERVAL_SECONDS": "0.2", "CELERY_BROKER_URL": redis.url}
    deployment.start("beat", **beats.env)
    deployment.worker(**workers.env)

    def pruning_goes_on(when):
        # More runs than could have been on their way already.
        enough = PruneRun.objects.count() + 4
        wait_until(lambda: PruneRun.objects.count() >= enough, 30, f"pruning {when}")

    pruning_goes_on("at first")
    # While beat is behind, its messages look a year old to the worker.
    for offset in (YEAR, 0, -YEAR, 0):
        beats.set(offset)
        pruning_goes_on(f"with beat's clock at {offset:+}")
    for offset in (YEAR, -YEAR):
        workers.set(offset)
        # Pruning may refuse to run under this clock, so there is nothing to wait for.
        time.sleep(1)
        workers.set(0)
        pruning_goes_on(f"after the worker's clock was at {offset:+}")
