"""`agenthost.serve()` and `aserve()`, in scripts that `python` runs."""

import signal
import sys

import httpx
import psutil
import pytest

from checkpoints_app.models import PruneRun
from tests.support.client import text
from tests.support.database import rows
from tests.support.model_replies import Call
from tests.support.model_server import ModelServer
from tests.support.processes import ROOT, Process
from tests.support.servers import free_port, wait_until

pytestmark = pytest.mark.e2e
SYNC_MAIN = """
import agenthost

@agenthost.lifespan
async def shared():
    print("Opened.", flush=True)
    yield
    print("Closed.", flush=True)

def main():
    agenthost.register("mine", lambda turn: f"Hello {turn.user_id}", default=True)
    agenthost.serve()
    print("Served.")

if __name__ == "__main__":
    main()
"""


@pytest.fixture
def python(deployment, tmp_path):
    def start(script, **env):
        port = free_port()
        env = {**deployment.env, "PORT": str(port), "AGENTHOST_SHUTDOWN_DELAY_SECONDS": "0", **env}
        if isinstance(script, str):
            (tmp_path / "main.py").write_text(script)
            script = tmp_path / "main.py"
        deployment.processes.append(Process([sys.executable, script], env, tmp_path / "log", port=port))
        return deployment.processes[-1]

    return start


@pytest.mark.sqlite_only
def test_an_async_main_keeps_its_resources_until_the_server_has_stopped(python):
    with ModelServer(lambda request: request.results[-1:] or [Call("look")]) as model:
        server = python(ROOT / "tests/e2e/scripts/async_main.py", MODEL_URL=model.url).wait_until_live()
        alice = server.user("alice")

        assert text(alice.say()) == text(alice.wait(alice.say(background=True))) == "same loop: True"
        assert text(alice.say("again", after=alice.say("tides", model="editor"))) == "AGAIN"

    server.send(signal.SIGTERM)
    assert server.popen.wait(60) == 7
    assert "The library is closed." in server.log
    assert "Traceback" not in server.log


def test_a_sync_main_runs_background_turns_and_prunes(python, tmp_path):
    server = python(SYNC_MAIN, AGENTHOST_AGENTS=str(tmp_path / "main.py")).wait_until_live()
    alice = server.user("alice")

    assert text(alice.wait(alice.say(background=True))) == "Hello alice"
    assert httpx.get(f"{server.url}/readiness").status_code == 200
    assert httpx.get(f"{server.url}/admin/login/").status_code == 200
    wait_until(lambda: rows(PruneRun), what="a prune")
    [worker] = psutil.Process(server.pid).children()

    server.send(signal.SIGINT)
    assert server.popen.wait(60) == 0
    assert not worker.is_running()
    assert [line for line in server.log.splitlines() if line.endswith("ed.")] == [
        "Opened.",
        "Closed.",
        "Served.",
    ]
    assert "Traceback" not in server.log


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    ("call", "env", "cause"),
    [
        ("serve('a', lambda turn: '', host='192.0.2.1')", {}, "Local mode trusts every caller"),
        ("serve('a', lambda turn: '')", {"PORT": "http"}, "PORT must be a number"),
        ("serve()", {}, "There is no agent to serve"),
    ],
)
def test_a_script_that_cannot_serve_says_why(python, call, env, cause):
    script = python(f"import agenthost\nagenthost.{call}", **env)

    assert script.popen.wait(60) == 1
    assert cause in script.log


@pytest.mark.sqlite_only
def test_a_file_that_serves_while_the_command_imports_it_is_refused(deployment, tmp_path):
    (tmp_path / "eager.py").write_text("import agenthost\nagenthost.serve('a', lambda turn: '')")

    done = deployment.run("serve", tmp_path / "eager.py", "--port", free_port())

    assert (done.returncode, "Run it with python" in done.stderr) == (1, True)
