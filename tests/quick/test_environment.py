import pytest
from django.core.exceptions import ImproperlyConfigured

from agenthost.environment import agenthost_settings

pytestmark = pytest.mark.sqlite_only


@pytest.mark.parametrize(
    "name", ["HISTORY_CACHE_BYTES", "JWT_CLOCK_SKEW_SECONDS", "RETRY_SECONDS", "SHUTDOWN_DELAY_SECONDS"]
)
def test_zero_is_accepted_where_the_manual_gives_it_a_meaning(name, monkeypatch):
    monkeypatch.setenv(f"AGENTHOST_{name}", "0")
    assert agenthost_settings()[f"AGENTHOST_{name}"] == 0


def test_zero_is_refused_where_nothing_could_run(monkeypatch):
    monkeypatch.setenv("AGENTHOST_TURN_SECONDS", "0")
    with pytest.raises(ImproperlyConfigured, match="AGENTHOST_TURN_SECONDS is '0'"):
        agenthost_settings()
