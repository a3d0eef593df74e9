"""A turn's cost is mostly its statements, so their number is pinned."""

import pytest
from django.db import connection
from django.db.backends.utils import CursorWrapper

import agenthost
from sessions_app import clock
from sessions_app.models import EndUser, Turn
from sessions_app.scopes import across_users
from sessions_app.sql import turn_path
from tests.neighbours.costs import stop_upkeep
from tests.support import chat
from tests.support.database import new_key, rows

# Besides those that begin and end a transaction. PostgreSQL adds the settings that its policies read,
# and counts the tenant's and the user's usage in one statement.
PER_TURN = {"sqlite": 12, "postgresql": 14}
PER_CHECKPOINT = {"sqlite": 3, "postgresql": 5}


@pytest.fixture
def count(api, monkeypatch):
    """Runs a function, and returns how many statements that took on any thread."""
    statements, execute = [], CursorWrapper._execute
    monkeypatch.setattr(CursorWrapper, "_execute", lambda *all_: statements.append(all_[1]) or execute(*all_))

    api.call(stop_upkeep())

    def count(work):
        statements.clear()
        work()
        # A transaction that stalls for a second reads the clock again.
        own = [one for one in statements if one != f"SELECT {clock.READING}"]
        return len([one for one in own if not one.startswith(("BEGIN", "SAVEPOINT", "RELEASE"))])

    return count


@pytest.mark.parametrize("by", ["chain", "conversation"])
def test_the_statements_per_turn_do_not_grow_with_the_history(api, count, by):
    @agenthost.agent("plain", default=True)
    async def run(turn):
        yield str(len(turn.history))
        yield agenthost.Usage(len(turn.history) % 4, 0)

    caller = api.user("alice", key=new_key())
    responses = [caller.say(conversation="c")]

    def turn():
        responses.append(caller.say(after=responses[-1]) if by == "chain" else caller.say(conversation="c"))

    assert {count(turn) for _ in range(40)} == {PER_TURN[connection.vendor] + (by == "conversation")}


def test_a_replayed_chat_takes_two_statements_more(api, count):
    agenthost.register("plain", lambda turn: str(len(turn.history)), default=True)
    caller, messages = api.user("alice", key=new_key()), []

    def turn():
        messages.append(chat.user("More."))
        messages.append(chat.reply_to(caller, messages))

    turn()
    assert {count(turn) for _ in range(10)} == {PER_TURN[connection.vendor] + 2}


def test_the_statements_per_checkpoint_do_not_grow_with_the_session(alice, count):
    @agenthost.agent("saver", default=True)
    async def run(turn):
        for number in range(int(turn.text)):
            await turn.checkpoints.save([number, "x" * 2000])
        yield "saved"

    alice.say("0")
    assert (
        count(lambda: alice.say("100")) - count(lambda: alice.say("0"))
        == 100 * PER_CHECKPOINT[connection.vendor]
    )


def test_hand_written_sql_loads_the_same_rows_as_the_orm(alice):
    agenthost.register("plain", lambda turn: "Hello", default=True)
    alice.say(conversation="c")
    [user], [turn] = rows(EndUser), rows(Turn)

    def attributes(*loaded):
        return [vars(row) | {"_state": (row._state.adding, row._state.db)} for row in loaded]

    with across_users():
        quick_user, quick_turn = (
            turn_path.locked_user(user.as_owner()),
            turn_path.turn_by_id(user.as_owner(), turn.id),
        )
        assert attributes(quick_user, quick_user.tenant, quick_turn, quick_turn.session) == attributes(
            user, user.tenant, turn, turn.session
        )
