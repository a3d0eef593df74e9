"""Starts agenthost and its peers: one web process each, on loopback, with a store of its own."""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.support.processes import ROOT, Deployment, Process
from tests.support.servers import Postgres, free_port, listening, wait_until

# The framework is pinned by constraints.txt, so that both of its hosts run the same release.
PEERS = {
    "foundry": ["agent-framework-foundry-hosting==1.0.0b261112"],
    "fastresponses": ["fastresponses==0.1.0", "uvloop", "httptools"],
}


@dataclass
class Side:
    process: Process
    folder: Path
    path: str = "/responses"
    key: str = "unused"
    deployment: Deployment | None = None
    postgres: Postgres | None = None

    @property
    def port(self):
        return self.process.port

    def cpu_seconds(self):
        return sum(psutil.Process(self.process.pid).cpu_times()[:2])

    def megabytes(self):
        return psutil.Process(self.process.pid).memory_info().rss / 1e6

    def disk_bytes(self):
        return sum(path.stat().st_size for path in self.folder.rglob("*") if path.is_file())


def clean_environment():
    """Nothing that could name real data, or switch telemetry on."""
    theirs = ("AGENTHOST_", "FOUNDRY_", "DATABASE_URL", "CELERY_", "OTEL_", "APPLICATIONINSIGHTS_", "DJANGO_")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(theirs)}
    return {**kept, "OTEL_SDK_DISABLED": "true"}


@contextmanager
def ours(agents="plain", database="sqlite", prepare=None):
    """agenthost as in production: hosted mode, API keys, flushed commits, and row-level security."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="agenthost-bench-")))
        deployment = stack.enter_context(Deployment(folder))
        deployment.env = clean_environment() | {
            "AGENTHOST_MODE": "hosted",
            "AGENTHOST_SECRET_KEY": "only-for-the-benchmark-" * 3,
            "AGENTHOST_DATA_DIR": str(folder / "data"),
        }
        postgres = stack.enter_context(Postgres(durable=True)) if database == "postgresql" else None
        if postgres:
            deployment.env["DATABASE_URL"] = postgres.create_database("bench")
            deployment.env["AGENTHOST_LEDGER_URL"] = postgres.create_database("ledger")
        deployment.run("migrate").check_returncode()
        if prepare:
            prepare(deployment)
        key = deployment.run("keys", "create").stdout.strip()
        server = deployment.serve(f"tests.bench.hosted.ours_{agents}")
        yield Side(server, folder / "data", key=key, deployment=deployment, postgres=postgres)


@contextmanager
def peer(name):
    python = _install(name)
    with tempfile.TemporaryDirectory(prefix="agenthost-bench-") as temporary:
        port, data = free_port(), Path(temporary, "data")
        data.mkdir()
        command = [python, "-m", f"tests.bench.hosted.{name}", str(port), data]
        env = clean_environment() | {"AGENTSERVER_STATE_ROOT": str(data)}
        process = Process(command, env, Path(temporary, "log"), port=port)
        try:
            wait_until(lambda: process.popen.poll() is not None or listening(port), what=name)
            assert listening(port), process.log
            yield Side(process, data, "/v1/responses" if name == "fastresponses" else "/responses")
        finally:
            process.kill()


def _install(name):
    home = ROOT / ".bench" / name
    python, installed = home / "bin" / "python", home / "installed"
    if not installed.exists() or installed.read_text() != str(PEERS[name]):
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        pins = (ROOT / "constraints.txt").read_text().split()
        (home / "pins.txt").write_text("\n".join(pin for pin in pins if pin.startswith("agent-framework")))
        subprocess.run(
            [python, "-m", "pip", "install", "-q", "-c", home / "pins.txt", *PEERS[name]], check=True
        )
        installed.write_text(str(PEERS[name]))
    return python
