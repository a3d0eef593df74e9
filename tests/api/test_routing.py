"""A request never reaches an agent that its caller did not mean."""

from agenthost.agents import registry
from tests.support import agents
from tests.support.client import decide, ok

UNKNOWN = (404, "model_not_found")


def test_an_unknown_model_reaches_the_default_agent_only_if_it_is_alone(alice):
    agents.recall()
    assert alice.say(model="gpt-5")["model"] == "recall"
    agents.payer("refunds")
    alice.say(model="refunds", conversation="c")

    assert alice.refusal(model="refund", conversation="c") == UNKNOWN
    assert alice.get("/conversations/c")["agent"] == "refunds"


def test_with_no_model_a_session_stays_with_its_agent(alice, bob):
    agents.recall()
    payer = agents.payer()
    paused = alice.say("5", model="payer", conversation="c")

    assert alice.say([*paused["output"], *decide(paused)])["model"] == "payer"
    assert alice.say(conversation="c")["model"] == "payer"
    assert alice.say(previous_response_id=paused["id"])["model"] == "payer"
    assert bob.say(conversation="c")["model"] == "recall"
    assert alice.say(conversation=ok(alice.http.post("/conversations"))["id"])["model"] == "recall"
    assert payer.paid == [5]


def test_with_no_model_a_conversation_of_several_agents_or_of_a_removed_one_is_refused(alice):
    for name in ("recall", "a", "b"):
        agents.recall(name)
    for name in "ab":
        alice.say(model=name, conversation="both")
    alice.say(model="a", conversation="c")
    assert alice.refusal(conversation="both") == (400, "ambiguous_conversation")

    for name in "ab":
        del registry.agents[name]
        assert alice.refusal(conversation="c") == UNKNOWN
