"""The `serve` command, as an author meets it."""

import re
import signal
import subprocess
from contextlib import suppress

import httpx
import psutil
import pytest

from tests.support.client import decide, text
from tests.support.servers import free_port, wait_until

pytestmark = [pytest.mark.e2e, pytest.mark.sqlite_only]
SAYS = 'import agenthost\n\nagenthost.register("mine", lambda turn: "{}", default=True)\n'


@pytest.fixture
def fresh(deployment, tmp_path):
    deployment.env["AGENTHOST_DATA_DIR"] = str(tmp_path / "data")
    return deployment


def test_a_first_run_needs_nothing_and_says_what_to_try(fresh, tmp_path):
    server = fresh.serve()
    [curl] = re.findall("curl .*", server.log)
    assert "Hello alice" in subprocess.check_output(curl, shell=True, text=True)
    assert "Password: " in server.log
    assert f"Chat   {server.url}/chat\n" in server.log
    assert {
        path.stat().st_mode & 0o077 for path in (tmp_path / "data").glob("*") if "lock" not in path.name
    } == {0}
    paused = server.user("alice").say("Refund 40", model="refunds")
    server.kill()

    again = fresh.serve()
    assert "Password" not in again.log
    assert text(again.user("alice").say(decide(paused), after=paused)) == "The refund of 40 was paid. "


@pytest.mark.parametrize(
    "how",
    [pytest.param(signal.SIGINT, marks=pytest.mark.thorough), signal.SIGTERM, signal.SIGKILL],
    ids=lambda how: how.name,
)
def test_no_process_is_left_behind(fresh, how):
    server = fresh.serve("--workers", "2", worker=True)
    alice = server.user("alice")
    alice.wait(alice.say(background=True))
    children = psutil.Process(server.pid).children(recursive=True)
    assert len(children) >= 3

    def is_gone(child):
        with suppress(psutil.NoSuchProcess):
            return child.status() == psutil.STATUS_ZOMBIE
        return True

    server.send(how)
    server.popen.wait(60)
    wait_until(lambda: all(map(is_gone, children)), what="the children to end")
    assert "Traceback" not in server.log


def test_reload_serves_an_edit_and_outlives_a_syntax_error(fresh, tmp_path):
    (file := tmp_path / "my_agents.py").write_text(SAYS.format("first"))
    server = fresh.serve(file.name, "--reload", cwd=tmp_path)
    first = server.user().say()

    def now_says(word):
        with suppress(httpx.TransportError):
            reply = server.user().post(previous_response_id=first["id"])
            return reply.status_code == 200 and text(reply.json()) == word

    file.write_text("def (")
    wait_until(lambda: "SyntaxError" in server.log)
    file.write_text(SAYS.format("second"))
    wait_until(lambda: now_says("second"))


def test_a_file_saved_on_windows_in_another_script_is_served(fresh, tmp_path):
    (file := tmp_path / "my agents.py").write_text(SAYS.format("こんにちは"), "utf-8-sig", newline="\r\n")
    server = fresh.serve(file, AGENTHOST_MODE="local\r", AGENTHOST_LEASE_SECONDS=" 30\r")
    assert text(server.user().say()) == "こんにちは"


@pytest.mark.parametrize(
    ("arguments", "env", "cause"),
    [
        (["--host", "0.0.0.0"], {}, "AGENTHOST_MODE=hosted"),
        (["missing.py"], {}, "There is no Python file missing.py"),
        (["missing"], {}, "There is no module missing"),
        (["my-agents/empty.py"], {}, "registers no agent"),
        (["my-agents/twice.py"], {}, "registered twice"),
        (["my-agents/json.py"], {}, "already has a module called json"),
        ([], {"AGENTHOST_MODE": "hosted"}, "needs AGENTHOST_SECRET_KEY"),
        ([], {"AGENTHOST_MODE": "hosted", "AGENTHOST_SECRET_KEY": "x"}, "has no demo agents"),
        ([], {"AGENTHOST_MODE": "production"}, "Use local or hosted"),
        ([], {"AGENTHOST_LEASE_SECONDS": "30s"}, "AGENTHOST_LEASE_SECONDS is '30s'"),
        ([], {"AGENTHOST_LOG_LEVEL": "loud"}, "AGENTHOST_LOG_LEVEL is 'loud'"),
        ([], {"AGENTHOST_IDENTITY": "jwt"}, "needs AGENTHOST_JWT_ISSUER"),
        ([], {"DATABASE_URL": "mysql://127.0.0.1/x"}, "must start with postgresql://"),
        ([], {"DATABASE_URL": "postgresql:///x?host=/no/such/folder"}, "Check DATABASE_URL"),
    ],
)
def test_a_bad_start_names_its_cause(fresh, tmp_path, arguments, env, cause):
    (tmp_path / "my-agents").mkdir()
    for name, source in (("empty", ""), ("twice", SAYS * 2), ("json", SAYS)):
        (tmp_path / "my-agents" / f"{name}.py").write_text(source)
    done = fresh.run("serve", "--port", free_port(), *arguments, cwd=tmp_path, **env)
    assert (done.returncode, cause in done.stderr, "Traceback" in done.stderr) == (1, True, False), (
        done.stderr
    )
