"""A host as an operator runs it, and the settings that docs/clients.md gives its clients."""

import re
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support.processes import ROOT, Deployment


def documented(name):
    """The manual's block that starts with the comment `# name`."""
    manual = (ROOT / "docs/clients.md").read_text()
    (block,) = re.findall(rf"^```\w+\n# {re.escape(name)}\n(.*?)^```", manual, re.MULTILINE | re.DOTALL)
    return block


def variables(block):
    return dict(line.split("=", 1) for line in block.splitlines())


@dataclass
class Shop:
    url: str
    key: str
    # The key of a tenant that keeps what is sent with `store: false`.
    keeping_key: str
    effects_file: Path

    def settings(self, name, *, user="alice", agent="support"):
        block = documented(name).replace("http://127.0.0.1:8088", self.url).replace("ahk_...", self.key)
        return block.replace("alice", user).replace("support", agent)

    def effects(self, user):
        lines = map(str.split, self.effects_file.read_text().splitlines())
        return [tool for who, tool in lines if who == user]


@contextmanager
def open_shop(folder, **env):
    (effects := folder / "effects").touch()
    places = {"AGENTHOST_DATA_DIR": str(folder / "data"), "SHOP_EFFECTS": str(effects)}
    with Deployment(folder, **places, **env) as deployment:

        def command(line):
            result = deployment.run(*line.split())
            assert result.returncode == 0, result.stderr
            return result.stdout.strip()

        command("migrate")
        keys = [command(f"keys create --tenant {tenant}") for tenant in ("plain", "acme")]
        command(documented("On the host").removeprefix("agenthost"))
        server = deployment.serve(Path(__file__).with_name("shop_agents.py"))
        yield Shop(server.url, *keys, effects)
