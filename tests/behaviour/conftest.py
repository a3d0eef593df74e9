import os
import runpy
import subprocess
import sys

import pytest

from tests.behaviour import kinds
from tests.behaviour.ledger import Ledger
from tests.support.model_server import ModelServer
from tests.support.processes import ROOT


@pytest.fixture(scope="session")
def toy_package(tmp_path_factory):
    """The folder into which pip has installed tests/toy."""
    folder = tmp_path_factory.mktemp("toy")
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *offline, "--target", folder, ROOT / "tests/toy"], check=True
    )
    return folder


@pytest.fixture(params=[*kinds.KINDS, "toy"])
def kind(request, monkeypatch):
    if request.param == "toy":
        monkeypatch.syspath_prepend(folder := request.getfixturevalue("toy_package"))
        monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    if reason := getattr(kinds.load(request.param), "UNSUPPORTED", {}).get(request.node.originalname):
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    return request.param


@pytest.fixture
def model():
    with ModelServer() as server:
        yield server


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path / "ledger")


@pytest.fixture
def subject(kind, model, ledger):
    """Makes the kind's agent the default one."""
    kinds.load(kind).register("subject", model.url, ledger.pay, default=True)


@pytest.fixture
def example(model, monkeypatch):
    """Runs a file of examples/ with the scripted model in place of OpenAI's service."""
    monkeypatch.setenv("OPENAI_BASE_URL", model.url)
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    return lambda name: runpy.run_path(str(ROOT / "examples" / name))


@pytest.fixture
def eager_worker(monkeypatch):
    """The worker of an `api` that starts after this looks for reviewers' decisions more often."""
    monkeypatch.setattr("agenthost.runtime.continuations.tick", lambda: 0.02)
