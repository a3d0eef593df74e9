import json
import runpy

import pytest

from tests.support.client import answer, decide, items, text
from tests.support.model_replies import Call
from tests.support.processes import ROOT


@pytest.fixture
def load(model, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", model.url)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    return lambda name: runpy.run_path(ROOT / "examples" / name)


def test_the_agent_looks_up_freely_and_cancels_once_approved(load, alice, model):
    load("agent_framework_agent.py")
    model.queue(Call("order_status", {"order": 7}), Call("cancel_order", {"order": 7}))
    asked = alice.say("Cancel order 7")

    assert json.loads(text(alice.say(decide(asked), after=asked)))["results"] == [
        "Order 7 leaves the warehouse tomorrow.",
        "Cancelled order 7 for alice.",
    ]


def test_the_workflow_pays_only_what_is_approved(load, alice, model):
    load("agent_framework_workflow.py")
    model.script = lambda request: '{"purpose": "a taxi", "euros": 42}'

    for verdict, said in [
        ("true", "Paid 42.00 euros for a taxi."),
        ("false", "The claim for a taxi was refused."),
    ]:
        paused = alice.say("Taxi, 42 euros", conversation="c")
        [question] = items(paused, "function_call")
        assert json.loads(question["arguments"])["request"] == {"purpose": "a taxi", "euros": 42}
        assert text(alice.say(answer(paused, verdict), conversation="c")) == said
