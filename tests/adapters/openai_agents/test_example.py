from tests.behaviour.steps import decide, shown
from tests.support.model_replies import Call


def test_the_help_desk_hands_off_and_refunds_after_approval(alice, model, example):
    example("openai_agents_agent.py")
    model.queue(
        Call("transfer_to_billing"), Call("last_invoice"), Call("refund", {"invoice": 1042, "euros": 30})
    )

    paused = alice.say("I paid twice.")
    done = alice.say(decide(paused), after=paused)

    assert shown(done)["results"][1:] == [
        "Invoice 1042 for alice: 30 EUR, paid twice.",
        "Refunded 30 EUR of invoice 1042 to alice.",
    ]
