import httpx

import agenthost
from tests.support import agents
from tests.support.database import everything_stored


def test_a_probe_names_each_check_from_any_host_and_runs_and_writes_nothing(api):
    turns, before = agents.recall(), everything_stored()
    reply = httpx.get(f"{api.url}/readiness", headers={"host": "10.1.2.3"})

    names = {"database", "migrations", "secret", "workflow-checkpointing", "stored-output", "draining"}
    assert (reply.status_code, set(reply.json()["checks"])) == (200, {*names, "workers", "ledger"})
    assert (turns, everything_stored()) == ([], before)


def test_an_agent_that_cannot_be_built_is_not_served_and_the_others_are(api, alice):
    def build():
        raise KeyError("a private detail")

    agents.recall()
    agenthost.register("broken", build)
    reply = httpx.get(f"{api.url}/readiness")

    assert (reply.status_code, "broken" in reply.text, "private" in reply.text) == (503, True, False)
    assert alice.refusal(model="broken") == (503, "agent_not_ready")
    assert alice.say()["status"] == "completed"
