import pytest

from tests.support import agents
from tests.support.client import refusal


@pytest.mark.e2e
def test_a_key_is_printed_alone_listed_by_its_prefix_and_revoked(api, deployment):
    agents.recall()
    [key] = deployment.run("keys", "create", "--tenant", "acme", "--label", "Shop").stdout.splitlines()
    assert api.user("alice", key=key).say()["status"] == "completed"

    prefix, *rest = deployment.run("keys", "list", "--tenant", "acme").stdout.split()
    assert (key.startswith(prefix), len(prefix) < 20, rest[-1]) == (True, True, "Shop")
    assert deployment.run("keys", "revoke", prefix).returncode == 0
    assert refusal(api.user("alice", key=key).post()) == (401, "invalid_api_key")
    assert "letters, digits" in deployment.run("keys", "create", "--tenant", "a/b").stderr
