"""Real agenthost processes that share one environment."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx

from tests.support.client import Caller
from tests.support.servers import free_port, wait_until

ROOT = Path(__file__).parents[2]


class Process:
    def __init__(self, command, env, log, cwd=ROOT, port=None):
        self.log_path, self.port, self.url = log, port, f"http://127.0.0.1:{port}"
        with log.open("ab") as output:
            # A group of its own, so that cleaning up reaches its children and nothing else.
            self.popen = subprocess.Popen(
                command, env=env, cwd=cwd, stdout=output, stderr=output, start_new_session=True
            )
        self.pid, self._is_gone = self.popen.pid, False

    @property
    def log(self):
        return self.log_path.read_text()

    def user(self, user=None, **options):
        return Caller(self.url, user, **options)

    def wait_until_live(self):
        def live():
            assert self.popen.poll() is None, self.log
            with suppress(httpx.TransportError):
                return httpx.get(f"{self.url}/liveness", trust_env=False, verify=False).status_code == 200

        wait_until(live, 120, "the server")
        return self

    def send(self, number):
        self.popen.send_signal(number)

    def kill(self):
        """kill -9, for it and its children."""
        if self._is_gone:  # Its id may be another process's by now.
            return
        with suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        self.popen.wait()
        self._is_gone = True


class Deployment:
    """Starts processes with this process's environment plus `env`, and kills what is left at the end."""

    def __init__(self, folder, **env):
        self.folder, self.processes = Path(folder), []
        # Importing agenthost.asgi sets this, so it would depend on which tests have run.
        self.env = {
            name: value for name, value in os.environ.items() if name != "DJANGO_SETTINGS_MODULE"
        } | env

    def start(self, *arguments, port=None, cwd=ROOT, **env):
        log = self.folder / f"{arguments[0]}-{len(self.processes)}.log"
        command = [sys.executable, "-m", "agenthost", *map(str, arguments)]
        self.processes.append(Process(command, self.env | env, log, cwd, port))
        return self.processes[-1]

    def serve(self, *arguments, worker=False, port=None, wait=True, **env):
        port = port or free_port()
        flags = [] if worker else ["--no-worker"]
        server = self.start("serve", *arguments, *flags, "--port", port, port=port, **env)
        return server.wait_until_live() if wait else server

    def worker(self, *arguments, **env):
        return self.start("worker", *arguments, **env)

    def celery(self, *arguments):
        """Celery's own command, with nothing in the environment to say where the settings are."""
        log = self.folder / f"celery-{len(self.processes)}.log"
        command = [sys.executable, "-m", "celery", "-A", "agenthost", *arguments]
        self.processes.append(Process(command, self.env, log))
        return self.processes[-1]

    def run(self, *arguments, cwd=ROOT, **env):
        """Run a command to its end."""
        command = [sys.executable, "-m", "agenthost", *map(str, arguments)]
        return subprocess.run(
            command, env=self.env | env, cwd=cwd, capture_output=True, text=True, input="", timeout=240
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
