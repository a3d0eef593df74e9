"""`tool_choice` and `max_tool_calls` hold, whatever the model does."""

import pytest

from tests.behaviour.steps import decide, pauses
from tests.support.client import items, text
from tests.support.model_replies import Call

pytestmark = pytest.mark.sqlite_only
LOCATE = {"type": "function", "name": "locate"}


def only(name, mode="auto"):
    return {"type": "allowed_tools", "mode": mode, "tools": [{"type": "function", "name": name}]}


@pytest.fixture
def looked(serve, model):
    pages, model.strict = [], True

    def look(page: int) -> str:
        pages.append(page)
        return "Seen."

    serve(tools=[look], chat=True)
    return pages


@pytest.mark.parametrize(
    "limit",
    [{"tool_choice": "none"}, {"max_tool_calls": 0}, {"tool_choice": only("locate"), "tools": [LOCATE]}],
)
def test_a_forbidden_tool_neither_runs_nor_asks(alice, model, looked, limit):
    model.queue([Call("look", {"page": 1}), Call("pay", {"amount": 5})], "I cannot.")
    response = alice.say(**limit)

    assert (text(response), looked, pauses(response)) == ("I cannot.", [], [])
    assert [call["status"] for call in items(response, "mcp_call")] == ["failed", "failed"]
    assert all("did not run" in result for result in model.requests[-1].results)
    for request in model.requests:
        assert "look" not in request.tools or request.body["tool_choice"] != "auto"

    model.queue(Call("look", {"page": 2}))
    assert (alice.say(after=response)["status"], looked) == ("completed", [2])


def test_calls_past_the_limit_do_not_run(alice, model, looked):
    model.queue(Call("look", {"page": 1}), [Call("look", {"page": 2}), Call("look", {"page": 3})], "Enough.")

    assert (text(alice.say(max_tool_calls=2)), looked) == ("Enough.", [1, 2])


def test_insisting_on_the_allowed_tools_holds_for_the_first_step(alice, model, looked):
    model.queue(Call("look", {"page": 1}), Call("pay", {"amount": 5}), "Done.")
    response = alice.say(tool_choice=only("look", "required"))

    assert (text(response), looked, pauses(response)) == ("Done.", [1], [])
    choices = [str(request.body.get("tool_choice", "auto")) for request in model.requests]
    assert ["auto" in choice for choice in choices] == [False, True, True]


@pytest.mark.parametrize("limit", [{"tool_choice": "none"}, {"tool_choice": only("look")}])
def test_an_approved_call_runs_whatever_the_limits(alice, model, looked, ledger, limit):
    paused = alice.say("pay 5")
    model.queue(Call("pay", {"amount": 7}), "Paid once.")
    done = alice.say(decide(paused), after=paused, **limit)

    assert (text(done), ledger.paid, pauses(done)) == ("Paid once.", [5], [])


def test_a_model_that_insists_fails_the_turn(alice, model, looked):
    model.script = lambda request: Call("look", {"page": 1})

    assert (alice.say(tool_choice="none")["status"], looked, len(model.requests)) == ("failed", [], 10)


def test_an_agent_without_tools_takes_any_choice_but_an_insistent_one(alice, model, serve):
    serve(approved=(), chat=True)
    model.strict = True

    assert [alice.say(tool_choice=choice)["status"] for choice in ("auto", "none")] == ["completed"] * 2
    assert "tool_choice" in alice.say(tool_choice="required")["error"]["message"]


def test_a_call_that_was_refused_beside_a_pause_stays_refused(alice, model, looked, ledger):
    model.queue([Call("pay", {"amount": 5}), Call("look", {"page": 1})], "Paid.")
    paused = alice.say(tool_choice=only("pay"))
    done = alice.say(decide(paused), after=paused)

    assert (text(done), looked, ledger.paid) == ("Paid.", [], [5])
    assert [[call["name"] for call in items(one, "mcp_call")] for one in (paused, done)] == [
        ["look"],
        ["pay"],
    ]
