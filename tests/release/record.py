"""Stores what this version writes, for test_upgrades.py. Run it once for each release that changes a format.

python -m tests.release.record
"""

import gzip
import json
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from tests.bench.sides import clean_environment
from tests.release import backups
from tests.support.model_server import ModelServer
from tests.support.processes import Deployment
from tests.support.servers import Postgres

STORED = Path(__file__).parent / "stored"
KINDS = ("plain", "agent_framework", "langgraph", "openai_agents", "pydantic_ai")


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


def write(deployment):
    """Leave a bit of everything, and return what the clients were told."""
    deployment.run("migrate").check_returncode()
    key = deployment.run("keys", "create", "--tenant", "acme").stdout.strip()
    server = deployment.serve(worker=True)
    alice, told = server.user("alice", key=key), {}
    told["root"] = alice.say("one")
    told["left"] = alice.say("left", after=told["root"])
    told["right"] = alice.wait(alice.say("right", after=told["root"], background=True))
    for word in ("a", "b", "c"):
        told[f"remember {word}"] = alice.say(word, model="remember", conversation="notes")
    for kind in KINDS:
        told[kind] = alice.say("pay 5", after=alice.say("one", model=kind))
    told["workflow"] = alice.say("42", model="workflow")
    assert {response["status"] for response in told.values()} == {"completed"}
    for user, command in (("held", ["hold", "add"]), ("erased", ["erase", "--yes"])):
        server.user(user, key=key).say()
        deployment.run(
            *command, "--tenant", "acme", "--user", user, "--reason", "Ticket 1"
        ).check_returncode()
    server.kill()
    return {"key": key, "head": deployment.run("audit", "verify").stdout.split()[-1], "responses": told}


def main():
    release = STORED / version("agenthost")
    if release.exists():
        sys.exit(f"{release.name} is already stored, and a stored release never changes.")
    release.mkdir(parents=True)
    with Postgres() as cluster, ModelServer() as model:
        for vendor, postgres in (("sqlite", None), ("postgresql", cluster)):
            with tempfile.TemporaryDirectory() as folder, Deployment(folder) as deployment:
                database, backup = backups.new_database(postgres, folder), Path(folder, "backup")
                deployment.env = clean_environment() | environment(database, model.url, f"{folder}/ledger")
                deployment.env["AGENTHOST_DATA_DIR"] = folder
                (release / f"{vendor}.json").write_text(json.dumps(write(deployment)) + "\n")
                backups.back_up(postgres, database, backup)
                (release / f"{vendor}.gz").write_bytes(gzip.compress(backup.read_bytes()))


if __name__ == "__main__":
    main()
