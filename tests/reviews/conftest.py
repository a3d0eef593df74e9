import pytest

from tests.durability.ledger.conftest import reconcile, restore  # noqa: F401
from tests.privacy.conftest import direct, ledger  # noqa: F401


@pytest.fixture
def payer(api):
    from tests.support import agents

    return agents.payer(default=True, reviewed=["pay"])


@pytest.fixture
def no_worker(monkeypatch):
    """No worker sees a decision until the test calls this."""
    from agenthost.runtime import continuations

    real = continuations._due
    monkeypatch.setattr(continuations, "_due", lambda *_: [])
    return lambda: monkeypatch.setattr(continuations, "_due", real)
