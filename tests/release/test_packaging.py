"""Installs the project as a user would, outside the checkout. This needs the package index."""

import os
import re
import subprocess
import sys
import zipfile

import httpx
import pytest

from agenthost.frontend.views import ASSETS
from tests.support.client import text
from tests.support.processes import ROOT, Process
from tests.support.servers import free_port

pytestmark = [pytest.mark.e2e, pytest.mark.sqlite_only, pytest.mark.timeout(900)]
AGENTS = 'import agenthost\n\nagenthost.register("mine", lambda turn: "Mine.", default=True)\n'


def output(*command, **options):
    return subprocess.check_output(command, text=True, **options)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    output(sys.executable, "-m", "build", "--outdir", folder, ROOT)
    return next(folder.glob("*.whl"))


def git_url(folder):
    """A repository of the working tree, so that the test sees changes that are not committed yet."""
    git = [
        "git",
        "--git-dir",
        folder / "source.git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=t@example.com",
    ]
    output(*git, "init", "--quiet", "--bare")
    output(*git, "--work-tree", ROOT, "add", ".", cwd=ROOT)
    output(*git, "--work-tree", ROOT, "commit", "--quiet", "--no-gpg-sign", "--message", "Everything")
    return f"git+file://{folder}/source.git"


@pytest.mark.thorough
def test_a_git_url_installs_the_same_files_as_the_wheel(tmp_path, built):
    target = tmp_path / "installed"
    output(
        sys.executable,
        "-m",
        "pip",
        "install",
        "-q",
        "--no-compile",
        "--no-deps",
        "-t",
        target,
        git_url(tmp_path),
    )

    installed = {str(file.relative_to(target)) for file in target.rglob("*") if file.is_file()}
    assert installed >= set(zipfile.ZipFile(built).namelist()) > {"agenthost/py.typed"}


def test_a_new_environment_serves_a_file_of_agents(built, tmp_path, deployment):
    home, pip = tmp_path / "env", [sys.executable, "-m", "pip", "--python", tmp_path / "env/bin/python"]
    output(sys.executable, "-m", "venv", "--without-pip", home)
    output(*pip, "install", "--quiet", "--no-compile", "-c", ROOT / "constraints.txt", built)
    assert not re.search("agent.framework|langgraph|openai|pydantic|mcp", output(*pip, "freeze"))
    assert len(list(home.glob("lib/*/site-packages/*_app/py.typed"))) == 2
    assert list(home.glob("lib/*/site-packages/agenthost/py.typed"))
    env = {name: value for name, value in os.environ.items() if not name.startswith("AGENTHOST_")}
    assert output(home / "bin/agenthost", "--version", env=env).strip() == built.name.split("-")[1]

    (tmp_path / "graph.py").write_text("import langgraph.graph\n")
    command = [home / "bin/agenthost", "serve", "--port", str(port := free_port())]
    refused = subprocess.run([*command, "graph.py"], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert (refused.returncode, "the extra [langgraph]" in refused.stderr) == (1, True)

    (tmp_path / "my_agents.py").write_text(AGENTS)
    server = Process([*command, "my_agents.py"], env, tmp_path / "log", tmp_path, port)
    deployment.processes.append(server)
    alice = server.wait_until_live().user("alice")
    assert text(alice.wait(alice.say(background=True))) == "Mine."
    pages = httpx.get(f"{server.url}/admin/login/").text + httpx.get(f"{server.url}/docs").text
    assets = re.findall(r'"(/static/[^"]+)"', pages)
    assert "/static/agenthost/admin.css" in assets
    assert {httpx.get(server.url + asset).status_code for asset in assets} == {200}
    assert {httpx.get(f"{server.url}/{path}").status_code for path in ("", "chat", *ASSETS)} == {200}
    assert httpx.get(f"{server.url}/docs/openapi.json").status_code == 200
