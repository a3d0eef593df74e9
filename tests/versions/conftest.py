import pytest

from tests.behaviour.conftest import ledger, model  # noqa: F401
from tests.durability.ledger.conftest import reconcile, restore  # noqa: F401
from tests.governance.conftest import operator  # noqa: F401
from tests.privacy.conftest import direct  # noqa: F401


@pytest.fixture
def no_worker(api, monkeypatch):
    """Background turns stay queued until the test calls what this returns."""
    from agenthost.runtime import queue, supervisor

    def start():
        monkeypatch.setattr(queue, "waiting", waiting)
        supervisor.nudge_all()

    waiting = queue.waiting
    monkeypatch.setattr(queue, "waiting", lambda *_: [])
    return start
