"""Stores what this version writes, for test_upgrades.py. Run it once for each release that changes a format.

    python -m tests.release.record

For each kind of database, that is the database, its ledger, an earlier `agenthost backup`, and a JSON file
with what the clients were told and the objects of the file storage.
"""

import base64
import gzip
import json
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import tomllib
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from tests.bench.sides import clean_environment
from tests.release import backups, traffic
from tests.support.model_server import ModelServer
from tests.support.processes import ROOT, Deployment
from tests.support.servers import Postgres

STORED = Path(__file__).parent / "stored"
_CENTURY_DAYS = 36_500


def environment(database, model_url, ledger):
    return {
        "AGENTHOST_MODE": "hosted",
        "AGENTHOST_SECRET_KEY": "only-for-the-stored-releases",
        "AGENTHOST_AGENTS": "tests.release.agents",
        "DATABASE_URL": database,
        "AGENTHOST_LEDGER_URL": f"sqlite:///{ledger}.sqlite3",
        "MODEL_URL": model_url,
        "LEDGER": str(ledger),
        "OPENAI_AGENTS_DISABLE_TRACING": "1",
    }


def lasting_environment(storage, receiver_port):
    """Adds a file storage and a receiver of webhooks, and keeps what is stored from expiring."""
    return {
        "DJANGO_SETTINGS_MODULE": "tests.release.settings",
        "STORAGE": str(storage),
        "RECEIVER_PORT": str(receiver_port),
        "AGENTHOST_WEBHOOK_PRIVATE_HOSTS": "hooks.invalid",
        "AGENTHOST_WEBHOOK_KEEP_DAYS": str(_CENTURY_DAYS),
        "AGENTHOST_QUEUE_SECONDS": str(_CENTURY_DAYS * 86_400),
        "AGENTHOST_EVENT_SECONDS": str(_CENTURY_DAYS * 86_400),
    }


class _Accepting(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.wfile.write(b"HTTP/1.1 204 No Content\r\n\r\n")


def record(postgres, folder, receiver_port):
    """The files to store, by their suffix."""
    database, storage = backups.new_database(postgres, folder), folder / "storage"
    with Deployment(folder) as deployment, ModelServer() as model:
        deployment.env = clean_environment() | environment(database, model.url, folder / "ledger")
        deployment.env |= lasting_environment(storage, receiver_port)
        deployment.env |= {"AGENTHOST_DATA_DIR": str(folder), "LOGNAME": "operator"}
        known = traffic.write(deployment, folder / "backup")
        backups.back_up(postgres, database, folder / "database")
        backups.back_up(None, deployment.env["AGENTHOST_LEDGER_URL"], folder / "ledger.copy")
        _refuse_traces_of_this_machine(deployment, postgres, folder)
    objects = (path for path in storage.rglob("*") if path.is_file())
    known["storage"] = {
        str(path.relative_to(storage)): base64.b64encode(path.read_bytes()).decode() for path in objects
    }
    packed = {".gz": "database", ".backup.gz": "backup", ".ledger.gz": "ledger.copy"}
    files = {suffix: gzip.compress((folder / name).read_bytes()) for suffix, name in packed.items()}
    return files | {".json": json.dumps(known).encode() + b"\n"}


def _refuse_traces_of_this_machine(deployment, postgres, folder):
    contents = {"ledger": (folder / "ledger.copy").read_bytes()}
    for name in ("database", "backup"):
        unpack = [postgres.bin / "pg_restore", "--file=-"] if postgres else ["cat"]
        contents[name] = subprocess.check_output([*unpack, folder / name])
    # Content is encrypted, and an export shows it.
    for user in ("alice", "bob", "held"):
        export = folder / f"{user}.zip"
        deployment.run("export", "--tenant", "acme", "--user", user, "--out", export).check_returncode()
        with zipfile.ZipFile(export) as files:
            contents |= {f"{export.name}/{name}": files.read(name) for name in files.namelist()}
    for trace in (ROOT, folder, "site-packages", f"@{socket.gethostname()}"):
        if found := [name for name, data in contents.items() if str(trace).encode() in data]:
            sys.exit(f"Nothing was stored, since {trace} is in {', '.join(found)}.")


def main():
    # An editable installation keeps the version that it had when it was made.
    release = STORED / tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    if release.exists():
        sys.exit(f"{release.name} is already stored, and a stored release never changes.")
    receiver = HTTPServer(("127.0.0.1", 0), _Accepting)
    threading.Thread(target=receiver.serve_forever, daemon=True).start()
    with Postgres() as cluster, tempfile.TemporaryDirectory() as draft:
        for vendor, postgres in (("sqlite", None), ("postgresql", cluster)):
            with tempfile.TemporaryDirectory() as folder:
                for suffix, data in record(postgres, Path(folder), receiver.server_port).items():
                    Path(draft, vendor + suffix).write_bytes(data)
        shutil.copytree(draft, release)
    release.chmod(0o755)


if __name__ == "__main__":
    main()
