"""Every kind of agent leaves the same steps."""

from tests.actions.record import outcomes
from tests.behaviour import kinds
from tests.behaviour.steps import decide
from tests.steps.reading import errors, outline
from tests.support.model_replies import Fail, Hold


def pay(amount: int) -> str:
    """Pay."""
    raise LookupError("no such invoice")


def test_a_tools_traceback_is_among_the_steps(kind, alice, model):
    kinds.load(kind).register("subject", model.url, pay, default=True)
    paused = alice.say("pay 5")

    done = alice.say(decide(paused), after=paused)

    assert outline(paused) == [("model", "m", "completed")]
    assert outline(done)[0] == ("tool", "pay", "failed")
    assert outcomes() == [("pay", "failed")]
    [error] = errors(done)
    assert 'in pay\n    raise LookupError("no such invoice")\nLookupError: no such invoice' in error


def test_a_failed_or_cancelled_turn_keeps_its_steps(subject, alice, model):
    model.queue(Fail(message="the quota is used up"), ["before ", hold := Hold(), "after"])
    failed = alice.say()
    running = alice.say("again", background=True)
    assert hold.reached.wait(60)
    alice.http.post(f"/responses/{running['id']}/cancel")

    assert outline(failed) == [("model", "m", "failed")]
    assert "the quota is used up" in errors(failed)[0]
    assert outline(running) == [("model", "m", "unknown")]
