"""agenthost in a database of its own, and the project's dumps."""

import json
import subprocess

import pytest
from django.core import checks
from django.core.management import CommandError, call_command
from django.db import connection

from agenthost.models import Grant
from sessions_app.models import SealKey
from tests.mounting.project import EMAIL, succeed


def step(shop, name):
    code = f"from tests.mounting import moving; moving.{name}({str(shop.folder)!r})"
    succeed(shop, "shell", "--no-imports", "--command", code)


@pytest.mark.e2e
def test_a_project_moves_agenthost_out_of_its_database_and_keeps_its_dumps(shop, new_database, request):
    step(shop, "sharing")
    shop.env["SHOP_AGENTS_DATABASE"] = new_database("agents")
    step(shop, "moving")
    if connection.vendor == "postgresql":
        program = request.getfixturevalue("postgres").bin / "pg_dump"
        dumped = subprocess.run([program, shop.env["SHOP_DATABASE"]], capture_output=True, text=True)
        assert (dumped.returncode, "shop_member" in dumped.stdout) == (0, True), dumped.stderr
    del shop.env["SHOP_AGENTS_DATABASE"]
    assert "move --from ALIAS" in shop.run("migrate").stderr


@pytest.mark.e2e
def test_a_projects_tests_pass_and_leave_its_real_databases_alone(shop, new_database, request):
    shop.env["SHOP_AGENTS_DATABASE"] = new_database("agents")
    if connection.vendor == "postgresql":
        (postgres := request.getfixturevalue("postgres")).sql("ALTER ROLE app CREATEDB")
        request.addfinalizer(lambda: postgres.sql("ALTER ROLE app NOCREATEDB"))
    succeed(shop, "test", "tests.mounting.shop.checked", "--no-input")
    if connection.vendor == "postgresql":
        real = shop.env["SHOP_AGENTS_DATABASE"].rpartition("/")[2]
        assert not postgres.sql("SELECT FROM pg_tables WHERE schemaname = 'public'", real)
    else:
        assert not list(shop.folder.glob("agents.sqlite3*"))


@pytest.mark.e2e
def test_an_alias_for_the_projects_own_database_is_refused(shop):
    shop.env["SHOP_AGENTS_DATABASE"] = shop.env["SHOP_DATABASE"]
    assert "share their tables" in shop.run("migrate").stderr


def test_a_setting_that_is_no_alias_is_named_and_not_shown(settings):
    settings.AGENTHOST_DATABASE = "postgresql://app:hunter2@127.0.0.1/app"
    [found] = checks.run_checks(tags=["agenthost"], include_deployment_checks=True)
    del settings.AGENTHOST_DATABASE
    assert ("AGENTHOST_DATABASE" in found.msg, "hunter2" in str(found)) == (True, False)


def test_no_fixture_takes_or_replaces_agenthosts_rows(tmp_path):
    for label in ("sessions_app", "sessions_app.SealKey"):
        with pytest.raises(CommandError, match="backup"):
            call_command("dumpdata", label)
    key = SealKey.objects.get()
    rows = [{"model": "sessions_app.sealkey", "pk": key.pk, "fields": {"wrapped": "AAAA"}}]
    (fixture := tmp_path / "old.json").write_text(json.dumps(rows))
    with pytest.raises(CommandError, match="-e sessions_app"):
        call_command("loaddata", fixture)
    call_command("loaddata", fixture, "-e", "sessions_app", verbosity=0)
    assert SealKey.objects.get().wrapped == key.wrapped


def test_deleting_an_account_deletes_its_roles(django_user_model):
    account = django_user_model.objects.create(username=EMAIL)
    Grant.objects.create(account=account, role="viewer")
    account.delete()
    assert not Grant.objects.exists()
