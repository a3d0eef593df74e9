import pytest

from tests.support.servers import wait_until


class Steps:
    """The folder that the `steps` agent works in. As a message, it is `str(steps)`."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        (folder / "marks").touch()

    def __str__(self):
        return str(self.folder)

    @property
    def marks(self):
        return (self.folder / "marks").read_text()

    def wait_for(self, marks):
        wait_until(lambda: self.marks == marks, what=f"the marks {marks}")

    def go(self):
        (self.folder / "go").touch()


@pytest.fixture
def steps(tmp_path):
    return Steps(tmp_path / "steps")


@pytest.fixture
def site(deployment):
    """A deployment of tests/e2e/agents.py, with short leases."""
    deployment.env |= {"AGENTHOST_AGENTS": "tests.e2e.agents", "AGENTHOST_LEASE_SECONDS": "4"}
    return deployment
