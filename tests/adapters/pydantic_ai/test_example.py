from tests.behaviour.steps import decide, shown
from tests.support.model_replies import Call


def test_the_shopper_keeps_a_list_for_each_user_and_orders_after_approval(alice, bob, model, example):
    example("pydantic_ai_agent.py")
    model.queue([Call("add", {"product": "tea"}), Call("add", {"product": "jam"})])
    alice.say("We need tea and jam.")
    bob.say("What do I need?")
    assert "On the list: nothing." in model.requests[-1].instructions

    model.queue(Call("order", {"products": ["tea", "jam"]}))
    paused = alice.say("Order it.")

    assert "On the list: tea, jam." in model.requests[-1].instructions
    assert shown(alice.say(decide(paused), after=paused))["results"] == ["Ordered tea, jam."]
