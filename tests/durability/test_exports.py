"""An export is whole and from one moment, or it fails."""

import threading

import pytest
from django.db import connection

from agenthost.governance import export_records
from agenthost.governance.erasure import erase_user
from agenthost.governance.errors import Refused
from agenthost.governance.export import export_user
from sessions_app.models import EndUser
from tests.durability.test_storage import noise
from tests.governance.people import BY, exported, owner_of, unzipped
from tests.support import agents
from tests.support.database import change


@pytest.fixture
def owner(alice, settings):
    settings.AGENTHOST_BATCH_SIZE, settings.AGENTHOST_BATCH_PAUSE_SECONDS = 5, 0
    agents.recall()
    for number in range(12):
        alice.say(noise(40_000, number), conversation=f"c{number % 4}")
    return owner_of("alice")


def sessions_in(members):
    return {name: body for name, body in members.items() if name.startswith("a-")}


@pytest.mark.parametrize("change_", ["a turn", "an erasure"])
def test_what_happens_while_it_is_read_is_not_in_it(alice, owner, monkeypatch, change_):
    whole, item, pending = sessions_in(exported(owner)), export_records.Records._item, [change_]

    def meanwhile():
        alice.say(conversation="c3") if pending.pop() == "a turn" else erase_user(owner, **BY)
        connection.close()

    def item_after_the_change(*given):
        if pending:
            (thread := threading.Thread(target=meanwhile)).start()
            thread.join()
        return item(*given)

    monkeypatch.setattr(export_records.Records, "_item", item_after_the_change)

    assert sessions_in(exported(owner)) == whole
    assert not pending


def test_a_download_stays_whole_and_holds_up_no_erasure(owner):
    whole, chunks = sessions_in(exported(owner)), export_user(owner, actor="test")
    first = next(chunks)

    assert erase_user(owner, **BY).finished_at
    assert (rest := b"".join(chunks))
    assert sessions_in(unzipped(first + rest)) == whole


def test_a_user_who_is_half_erased_is_not_exported(owner):
    change(EndUser, {"erasing": True})

    with pytest.raises(Refused, match="being erased"):
        exported(owner)
