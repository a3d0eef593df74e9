from types import SimpleNamespace

import pytest

from tests.conftest import POSTGRES
from tests.release.backups import new_database
from tests.support.processes import Deployment
from tests.transfer.sites import HOSTED, succeeded


@pytest.fixture(scope="session")
def cluster(pytestconfig):
    """The PostgreSQL cluster, or None on SQLite."""
    return pytestconfig.stash.get(POSTGRES, None)


@pytest.fixture(scope="session")
def origin(cluster, tmp_path_factory):
    """A stopped host with a session and a pause, and what three commands did while it ran."""
    folder = tmp_path_factory.mktemp("origin")
    url, backup = new_database(cluster, folder), folder / "backup"
    with Deployment(folder, **HOSTED, DATABASE_URL=url, AGENTHOST_DATA_DIR=str(folder)) as site:
        site.env["AGENTHOST_LEDGER_URL"] = f"sqlite:///{folder}/ledger"
        succeeded(site.run("migrate"))
        key = succeeded(site.run("keys", "create")).strip()
        alice = site.serve().user("alice", key=key)
        greeted, paused = alice.say("one"), alice.say("Refund 40", model="refunds")
        file_id = alice.sdk.files.create(file=("a", bytes(range(256))), purpose="user_data").id
        said = succeeded(site.run("backup", "--out", backup))
        too_early = [
            site.start("restore", backup, "--replace"),
            site.start("copy", "--to", f"sqlite:///{folder}/early.sqlite3"),
        ]
        for process in too_early:
            process.popen.wait(100)
    return SimpleNamespace(
        ledger=folder / "ledger",
        url=url,
        key=key,
        greeted=greeted,
        paused=paused,
        file_id=file_id,
        backup=backup,
        said=said,
        too_early=too_early,
    )


@pytest.fixture
def site(deployment, cluster, tmp_path):
    """A host whose database has no tables yet."""
    deployment.env |= HOSTED | {"DATABASE_URL": new_database(cluster, tmp_path)}
    deployment.env["AGENTHOST_DATA_DIR"] = str(tmp_path)
    return deployment
