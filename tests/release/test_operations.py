"""What docs/deployment.md tells an operator to do."""

import json
import os
import subprocess
import sys

import httpx
import pytest
import yaml

from tests.release import backups
from tests.support.client import decide, text
from tests.support.processes import ROOT, Process
from tests.support.servers import free_port, wait_until

pytestmark = pytest.mark.e2e
SECRET, NEW_SECRET = "0123456789abcdef" * 4, "fedcba9876543210" * 4


@pytest.fixture
def site(deployment, cluster, tmp_path):
    deployment.env |= {
        "AGENTHOST_MODE": "hosted",
        "AGENTHOST_SECRET_KEY": SECRET,
        "AGENTHOST_AGENTS": "agenthost.demo",
        "DATABASE_URL": backups.new_database(cluster, tmp_path),
    }
    return deployment


def with_a_pause(site):
    """A running server, a key, and alice's refund that waits for approval."""
    site.run("migrate").check_returncode()
    key, server = site.run("keys", "create").stdout.strip(), site.serve()
    return server, key, server.user("alice", key=key).say("Refund 40", model="refunds")


def approve(server, key, paused):
    return text(server.user("alice", key=key).say(decide(paused), after=paused))


def test_a_wrong_secret_stops_the_start_and_a_rotation_loses_nothing(site):
    old_server, key, paused = with_a_pause(site)
    site.env["AGENTHOST_SECRET_KEY"] = NEW_SECRET
    for command in (["serve", "--port", free_port()], ["worker"]):
        refused = site.run(*command)
        assert (refused.returncode, "AGENTHOST_SECRET_KEY_FALLBACKS" in refused.stderr) == (1, True)

    rotating = {"AGENTHOST_SECRET_KEY_FALLBACKS": SECRET}
    assert "secret rotate" in httpx.get(f"{site.serve(**rotating).url}/readiness").text
    site.run("prune", "--dry-run", **rotating).check_returncode()
    assert site.run("keys", "list", AGENTHOST_SECRET_KEY=SECRET).returncode == 0, "nothing has rewrapped"

    assert "are now wrapped" in site.run("secret", "rotate", **rotating).stdout
    assert old_server.user("bob", key=key).say()["status"] == "completed", "it has not been replaced yet"
    assert approve(site.serve(), key, paused) == "The refund of 40 was paid. "
    assert site.run("audit", "verify").returncode == 0
    assert site.run("audit", "export").stdout.count("secret.rotate") == 1


@pytest.mark.postgresql_only
def test_hosted_mode_on_postgresql_needs_its_ledger_to_be_named(site):
    for url, cause in (("", "needs AGENTHOST_LEDGER_URL"), (site.env["DATABASE_URL"], "another database")):
        done = site.run("serve", "--port", free_port(), AGENTHOST_LEDGER_URL=url)
        assert (done.returncode, cause in done.stderr) == (1, True), done.stderr


def test_the_deploy_check_is_clean_and_the_admin_works_behind_a_tls_proxy(site):
    site.env["AGENTHOST_ALLOWED_HOSTS"] = "agents.example"
    checked = site.run("check", "--deploy", "--fail-level", "WARNING")
    assert checked.returncode == 0, checked.stderr
    site.run("migrate").check_returncode()
    account = ["--noinput", "--username", "sam", "--email", "sam@agents.example"]
    site.run("createsuperuser", *account, DJANGO_SUPERUSER_PASSWORD=SECRET).check_returncode()
    url = site.serve().url
    proxied = {"host": "agents.example", "x-forwarded-proto": "https", "origin": "https://agents.example"}

    token = httpx.get(f"{url}/admin/login/", headers=proxied).headers["set-cookie"].split(";")[0]
    form = {"username": "sam", "password": SECRET, "csrfmiddlewaretoken": token.partition("=")[2]}
    reply = httpx.post(f"{url}/admin/login/", data=form, headers=proxied | {"cookie": token})
    assert (reply.status_code, "Secure" in reply.headers["set-cookie"]) == (302, True)


@pytest.mark.postgresql_only
@pytest.mark.parametrize("way", ["superuser", "bypassrls", "pgoptions", "url", "database", "table"])
def test_hosted_mode_does_not_run_without_row_security(site, cluster, way):
    site.run("migrate").check_returncode()
    url = site.env["DATABASE_URL"]
    name = url.rpartition("/")[2]
    cluster.sql(f"CREATE ROLE {name} LOGIN BYPASSRLS IN ROLE app")
    env, statement, cure = {
        "superuser": ({"DATABASE_URL": cluster.url(name, "postgres")}, "", "NOSUPERUSER"),
        "bypassrls": ({"DATABASE_URL": cluster.url(name, name)}, "", "NOBYPASSRLS"),
        "pgoptions": ({"PGOPTIONS": "-c agenthost.across_users=on"}, "", "PGOPTIONS"),
        "url": ({"DATABASE_URL": f"{url}?options=-c%20agenthost.end_user%3D1"}, "", "DATABASE_URL"),
        "database": ({}, f"ALTER DATABASE {name} SET agenthost.across_users = 'on'", "database's settings"),
        "table": ({}, "ALTER TABLE sessions_app_item NO FORCE ROW LEVEL SECURITY", "FORCE ROW LEVEL"),
    }[way]
    cluster.sql(statement or "SELECT 1", name)

    commands = [
        ["serve", "--port", free_port()],
        *([["worker"], ["check", "--deploy"]] * (way == "superuser")),
    ]
    for command in commands:
        done = site.run(*command, **env)
        assert (done.returncode, cure in done.stderr, "Traceback" in done.stderr) == (1, True, False), (
            done.stderr
        )


@pytest.mark.postgresql_only
def test_another_asgi_server_does_not_run_without_row_security_either(site, cluster):
    site.run("migrate").check_returncode()
    key, port = site.run("keys", "create").stdout.strip(), free_port()
    env = site.env | {"PGOPTIONS": "-c agenthost.across_users=on"}
    command = [sys.executable, "-m", "uvicorn", "agenthost.asgi:application", "--port", str(port)]
    refused = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
    assert (refused.returncode != 0, "PGOPTIONS" in refused.stderr) == (True, True)

    site.processes.append(
        server := Process([*command, "--lifespan", "off"], env, site.folder / "log", port=port)
    )

    assert server.wait_until_live().user("alice", key=key).refusal() == (503, "not_ready")
    assert "PGOPTIONS" in httpx.get(f"{server.url}/readiness").text


@pytest.mark.sqlite_only
def test_hosted_mode_needs_its_database_to_be_named(site, tmp_path):
    (folder := tmp_path / "elsewhere").mkdir()
    for command in (["serve", "--port", free_port()], ["migrate"], ["audit", "verify"]):
        done = site.run(*command, cwd=folder, DATABASE_URL="", AGENTHOST_DATA_DIR="")
        assert (done.returncode, "needs DATABASE_URL, or AGENTHOST_DATA_DIR" in done.stderr) == (1, True)
    for env in ({"DATABASE_URL": "", "AGENTHOST_DATA_DIR": "data"}, {"DATABASE_URL": "sqlite:///db"}):
        assert "full path" in site.run("migrate", cwd=folder, **env).stderr
    assert not any(folder.iterdir())


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    "env",
    [
        {"AGENTHOST_MODE": "local", "DATABASE_URL": "", "AGENTHOST_DATA_DIR": ""},
        pytest.param({"DATABASE_URL": "", "AGENTHOST_DATA_DIR": "{}/typo"}, marks=pytest.mark.thorough),
        {"DATABASE_URL": "sqlite:///{}/typo.sqlite3", "AGENTHOST_DATA_DIR": ""},
    ],
)
def test_only_a_command_that_sets_a_host_up_creates_a_database(site, tmp_path, env):
    (folder := tmp_path / "elsewhere").mkdir()
    env = {name: value.format(folder) for name, value in env.items()}
    for command in ("policy set --retention-days 9", "audit verify", "keys create", "prune", "preflight"):
        done = site.run(*command.split(), cwd=folder, **env)
        assert (done.returncode, "There is no database at" in done.stderr) == (1, True), command
    assert site.run("help", cwd=folder, **env).returncode == 0
    assert not any(folder.iterdir())

    site.run("migrate", cwd=folder, **env).check_returncode()
    site.run("audit", "verify", cwd=folder, **env).check_returncode()


@pytest.mark.postgresql_only
def test_the_compose_files_commands_make_a_working_site(site, cluster, redis):
    services = yaml.safe_load((ROOT / "deploy" / "compose.yaml").read_text())["services"]
    script = (ROOT / "deploy" / "create-role.sql").read_text()
    script = script.replace("DATABASE agenthost", "DATABASE composed")
    psql = [cluster.bin / "psql", "-v", "ON_ERROR_STOP=1", cluster.url("postgres", "postgres")]
    subprocess.run(psql, input=script, text=True, env=os.environ | {"DATABASE_PASSWORD": "x"}, check=True)
    site.env |= {"DATABASE_URL": cluster.url("composed", "agenthost"), "CELERY_BROKER_URL": redis.url}
    assert "@ledger/" in services["web"]["environment"]["AGENTHOST_LEDGER_URL"]
    assert services["ledger"]["volumes"][0] != services["postgres"]["volumes"][0]
    site.env["AGENTHOST_LEDGER_URL"] = cluster.create_database("composed_ledger")

    site.run(*services["migrate"]["command"]).check_returncode()
    assert site.run("check", "--deploy", "--fail-level", "WARNING").returncode == 0
    key, port = site.run("keys", "create").stdout.strip(), free_port()
    on_loopback = [word.replace("0.0.0.0", "127.0.0.1") for word in services["web"]["command"]]
    web = site.start(*on_loopback, port=port, PORT=str(port), AGENTHOST_METRICS_TOKEN="token")
    for name in ("worker", "beat"):
        site.start(*services[name]["command"])

    alice = web.wait_until_live().user("alice", key=key)
    assert httpx.get(f"{web.url}/readiness").status_code == 200
    assert alice.wait(alice.say(background=True))["status"] == "completed"
    wait_until(lambda: cluster.sql("SELECT 1 FROM checkpoints_app_prunerun WHERE scheduled", "composed"))


@pytest.mark.postgresql_only
def test_an_unmigrated_database_is_named_and_heals_without_a_restart(site):
    server = site.serve()
    checks = json.loads(httpx.get(f"{server.url}/readiness").text)["checks"]
    assert "agenthost migrate" in checks["migrations"]["details"][0]
    assert "agenthost migrate" in site.run("keys", "create").stderr

    site.run("migrate").check_returncode()
    assert httpx.get(f"{server.url}/readiness").status_code == 200
    assert server.user("alice", key=site.run("keys", "create").stdout.strip()).say()["status"] == "completed"
