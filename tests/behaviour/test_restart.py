import pytest

from tests.behaviour import kinds
from tests.behaviour.steps import decide, shown


@pytest.mark.e2e
def test_restart(kind, model, ledger, deployment, alice):
    """Another process, with other generated ids, starts the session and is killed. This one goes on."""
    env = {"KIND": kind, "MODEL_URL": model.url, "LEDGER": str(ledger.path)}
    server = deployment.serve("tests.behaviour.served", **env)
    before = server.user("alice")
    paused = before.say("pay 5", after=before.say("one"))
    server.kill()

    kinds.load(kind).register("subject", model.url, ledger.pay, default=True)
    done = alice.say(decide(paused), after=paused)

    assert shown(done) == {"heard": ["one", "pay 5"], "results": ["receipt 5"]}
    assert ledger.paid == [5]
