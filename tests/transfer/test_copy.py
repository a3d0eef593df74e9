import os
import tracemalloc
from contextlib import closing

import pytest
from django.db import connection

from agenthost.transfer import rows, tables, targets
from sessions_app.models import SealKey
from tests.release import backups
from tests.support.servers import free_port
from tests.transfer.sites import assert_goes_on, everything, query, refused, run_with, succeeded, table_names

pytestmark = pytest.mark.e2e
NEW_ROW = "INSERT INTO sessions_app_ballast (data) VALUES ('x') RETURNING id"


@pytest.fixture
def source(site, origin, cluster):
    """The site, with the origin's data, and an id that was given to a row that is gone."""
    backups.restore(cluster, origin.backup, url := site.env["DATABASE_URL"])
    assert query(url, NEW_ROW) == [(1,)]
    query(url, "DELETE FROM sessions_app_ballast")
    return site


def data(url):
    """Each database has its own record of when it was migrated."""
    found = everything(url)
    return {name: found[name] for name in found.keys() - {"django_migrations", "sqlite_sequence"}}


def add_an_operator_and_awkward_values(url):
    query(
        url,
        "INSERT INTO auth_user (username, password, first_name, last_name, email, is_superuser, is_staff,"
        " is_active, date_joined) VALUES ('sam', '!', '', '', '', false, true, true, %s)",
        "2020-02-29 01:02:03.000004",
    )
    query(url, "INSERT INTO agenthost_grant (account_id, role) SELECT id, 'auditor' FROM auth_user")
    query(url, "INSERT INTO auth_user_user_permissions (user_id, permission_id) SELECT id, 7 FROM auth_user")
    query(url, "UPDATE sessions_app_enduser SET page_ends = 'null'")
    query(
        url,
        "INSERT INTO sessions_app_price (tenant_id, agent, since, input, output)"
        " SELECT id, 'echo', '2020-02-29', 999999999.999999, 0.000001 FROM sessions_app_tenant",
    )
    awkward = '{"zz": [1e20, 0.1, 12345678901234567890123], "é": "\\t\\\\ 😀", "a": null}'
    query(url, "UPDATE sessions_app_tenant SET suspended_agents = %s", f"[{awkward}]")


def test_a_copy_changes_no_value_and_can_be_run_again_after_a_fault(source, origin, cluster, tmp_path):
    """On PostgreSQL, the data goes to SQLite first, so that it crosses over in both directions."""
    url, target = source.env["DATABASE_URL"], backups.new_database(cluster, tmp_path)
    add_an_operator_and_awkward_values(url)
    before = everything(url)
    if cluster:
        succeeded(source.run("copy", "--to", f"sqlite:///{tmp_path}/between"))
        assert (tmp_path / "between").stat().st_mode & 0o777 == 0o600
        source.env["DATABASE_URL"] = f"sqlite:///{tmp_path}/between"
    else:
        succeeded(source.run("migrate", "contenttypes", "0001", DATABASE_URL=target))

    assert run_with("kill among the tables", source, "copy", "--to", target).returncode == -9
    assert query(target, "SELECT count(*) FROM sessions_app_enduser") == [(0,)]
    failed = run_with("alter a value", source, "copy", "--to", target)
    assert "sessions_app_tenant has other values" in refused(failed)
    assert query(target, "SELECT command FROM agenthost_unfinished") == [("copy",)]

    assert "Turns: 2." in succeeded(source.run("copy", "--to", target))
    assert everything(url) == before
    assert data(target) == data(url)
    assert query(target, "SELECT CAST(page_ends AS text) FROM sessions_app_enduser") == [("null",)]
    assert query(target, NEW_ROW) == [(2,)]
    query(target, "UPDATE sessions_app_tenant SET suspended_agents = '[]'")
    assert_goes_on(source.serve(DATABASE_URL=target), origin)


def test_a_bad_target_is_refused_without_showing_its_password(source, cluster, tmp_path):
    url, used = source.env["DATABASE_URL"], backups.new_database(cluster, tmp_path)
    query(used, "CREATE TABLE recipes (id int)")
    cases = {
        url.replace("127.0.0.1", "localhost").replace("////", "////./"): "Name another",
        used: "not empty: see recipes",
        f"postgresql://app:hunter2@127.0.0.1:{free_port()}/db": "Cannot use the target",
    }
    for target, cause in cases.items():
        said = refused(source.run("copy", "--to", target))
        assert cause in said and "hunter2" not in said
    assert table_names(used) == ["recipes"]


@pytest.mark.parametrize(
    "url", ["mysql://a:hunter2@b/c", "postgresql://a:hunter2@b:x/c", "postgresql://a:hunter2@b", "sqlite://"]
)
def test_a_bad_url_is_refused_without_showing_its_password(url):
    with pytest.raises(Exception, match=r"^--to ") as raised:
        targets.named(url)
    assert "hunter2" not in str(raised.value)


def test_large_values_are_copied_a_few_at_a_time(cluster, tmp_path):
    url = backups.new_database(cluster, tmp_path)
    with (
        closing(targets.named(url)) as source,
        closing(targets.named(backups.new_database(cluster, tmp_path))) as target,
    ):
        for database in (source, target):
            columns = (f"{field.column} {field.db_type(connection)}" for field in SealKey._meta.fields)
            tables.run(database, f"CREATE TABLE sessions_app_sealkey ({', '.join(columns)})")
        for _ in range(50):
            tables.run(source, "INSERT INTO sessions_app_sealkey (wrapped) VALUES (%s)", os.urandom(2**20))
        tracemalloc.start()
        try:
            with tables.transaction(source), tables.transaction(target, write=True):
                assert rows.copy(SealKey, source, target) == rows.digest(SealKey, target)
            assert tracemalloc.get_traced_memory()[1] < 20 * 2**20
        finally:
            tracemalloc.stop()
