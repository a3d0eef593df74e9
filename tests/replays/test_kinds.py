"""Every kind of agent goes on when a chat window replays, approves and regenerates."""

import json

import pytest

from sessions_app.models import Session
from tests.behaviour.conftest import model  # noqa: F401
from tests.privacy.conftest import form, subject  # noqa: F401
from tests.replays.windows import Window, system
from tests.support.database import rows

pytestmark = pytest.mark.usefixtures("subject")


def test_a_chat_window_approves_once_and_regenerates_with_the_stored_result(alice, ledger, form):  # noqa: F811
    window = Window(alice, "chat", stream=True)
    window.say("hello")

    assert '"amount": 5' in window.say("pay 5")
    paid = json.loads(window.say("Approve"))
    again = window.regenerate()
    later = json.loads(window.say("thanks"))

    # No model waits outside a subgraph, so there the user is told.
    assert again == ("receipt 5" if form == "subgraph" else json.dumps(paid))
    assert paid == {"heard": ["hello", "pay 5"], "results": ["receipt 5"]}
    assert later == {"heard": ["hello", "pay 5", "thanks"], "results": ["receipt 5"]}
    assert json.loads(window.edit(1, "no need")) == {"heard": ["hello", "no need"], "results": []}
    assert ledger.paid == [5] and len(rows(Session)) == 1


def test_a_changed_system_message_takes_the_place_of_the_first(alice, model, form):  # noqa: F811
    if form == "plain":
        pytest.skip("It reads neither instructions nor system messages.")
    window = Window(alice, "whole", preamble=[system("It is Monday.")])
    window.say("a")
    window.say("b")
    assert json.dumps(model.requests[-1].body).count("Monday") == 1

    window.preamble = [system("It is Tuesday.")]
    assert json.loads(window.say("c"))["heard"] == ["a", "b", "c"]

    sent = json.dumps(model.requests[-1].body)
    assert (sent.count("Monday"), sent.count("Tuesday")) == (0, 1)
