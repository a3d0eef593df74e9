"""Processes that start together on files that nobody has prepared yet."""

import pytest

pytestmark = [pytest.mark.e2e, pytest.mark.sqlite_only]


def test_one_of_several_servers_prepares_a_new_data_directory(deployment, tmp_path):
    deployment.env |= {"AGENTHOST_DATA_DIR": str(tmp_path / "new")}
    servers = [deployment.serve(wait=False) for _ in range(3)]

    for server in servers:
        assert server.wait_until_live().user("alice").say()["status"] == "completed"
    assert sum("Password:" in server.log for server in servers) == 1
