import runpy

import pytest

from tests.behaviour import kinds
from tests.behaviour.ledger import Ledger
from tests.support.model_server import ModelServer
from tests.support.processes import ROOT


@pytest.fixture(params=kinds.KINDS)
def kind(request):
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
