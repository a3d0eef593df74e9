"""Each kind of agent goes on from what its connection remembers."""

import pytest

from tests.behaviour import kinds
from tests.behaviour.ledger import Ledger
from tests.behaviour.steps import heard
from tests.support.client import text
from tests.support.database import everything_stored
from tests.support.model_server import ModelServer
from tests.support.sockets import connected


@pytest.mark.parametrize("kind", kinds.KINDS)
def test_an_unstored_chat_goes_on_and_leaves_no_content(alice, kind, tmp_path):
    with ModelServer() as model, connected(alice) as socket:
        kinds.load(kind).register("subject", model.url, Ledger(tmp_path / "ledger").pay, default=True)
        first = socket.say("alpha", store=False)
        second = socket.say("bravo", after=first, store=False)

        assert heard(socket.say("charlie", after=second, store=False)) == ["alpha", "bravo", "charlie"]
        assert model.requests[-1].said("assistant") == [text(first), text(second)]
    assert b"alpha" not in everything_stored()
