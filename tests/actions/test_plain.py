"""A plain agent's tools, announced or not, however the turn ends."""

import asyncio
import threading

import pytest

import agenthost
from agenthost import ToolCall
from agenthost.governance.erasure import erase_session
from sessions_app.models import Action, Session, Turn
from sessions_app.scopes import transaction_of
from sessions_app.stores.actions import has_unrepeatable
from tests.actions.record import break_writes, outcomes, record, serve
from tests.governance.people import BY, owner_of
from tests.support.client import decide, items, ok
from tests.support.database import everything_stored, lose_lease, rows
from tests.support.servers import wait_until


@pytest.fixture
def gate():
    """An agent's tool waits at it."""
    gate = threading.Event()
    gate.reached = threading.Event()
    yield gate
    gate.set()


@pytest.mark.parametrize("is_async", [True, False])
def test_an_announced_tool_is_recorded_first_and_once(alice, is_async, monkeypatch):
    saw = []

    async def with_async(turn):
        async with turn.action("pay"):
            saw.append(await asyncio.to_thread(outcomes))
        yield ToolCall("pay", {"to": "private-argument"}, "private-result")

    def with_sync(turn):
        with turn.action("pay", {"to": "private-argument"}):
            saw.append(outcomes())
            yield ToolCall("pay", {"to": "private-argument"}, "private-result")

    serve(with_async if is_async else with_sync)
    break_writes(monkeypatch, "start")

    assert alice.say(store=False)["error"]["cause"] == "action_not_recorded"
    assert alice.say(store=False)["status"] == "completed"

    assert (saw, outcomes()) == ([[("pay", "running")]], [("pay", "completed")])
    assert b"private-" not in everything_stored()


def test_each_way_that_a_call_ends(alice):
    async def run(turn):
        yield ToolCall("unannounced", {}, "ok")
        yield ToolCall("refused", {}, error="no", record=False)
        for amount in (1, 2):
            async with turn.action("twice", {"amount": amount}):
                pass
        yield ToolCall("twice", {"amount": 2}, error="declined")
        yield ToolCall("twice", {"amount": 1}, "ok")
        yield ToolCall("twice", {"amount": 3}, "ok")
        async with turn.action("never sent") as action:
            action.withdraw()
        async with turn.action("raises\0\ud800" + "!" * 300):
            raise RuntimeError

    serve(run)
    alice.say()

    assert outcomes() == [
        ("unannounced", "completed"),
        *[("twice", "completed"), ("twice", "failed"), ("twice", "completed")],
        ("raises" + "!" * 248, "failed"),
    ]


def test_showing_a_stored_result_again_adds_no_row(alice):
    async def run(turn):
        for settled in (*turn.approvals, *turn.outcomes):
            yield ToolCall("pay", {}, "Paid.", approval_id=settled.id)
        if turn.text == "pay":
            yield agenthost.ApprovalRequest("pay", {})

    serve(run)
    paused = alice.say("pay")
    alice.say(decide(paused), after=paused)

    assert items(alice.say("and now?", after=paused), "mcp_call")
    assert outcomes() == [("pay", "completed")]


def test_an_ending_that_could_not_be_written_is_written_before_the_commit(alice, monkeypatch):
    serve(lambda turn: ToolCall("pay", {}, "ok"))
    break_writes(monkeypatch, "finish", times=2)

    assert alice.say()["status"] == "completed"
    assert outcomes() == [("pay", "completed")]


@pytest.mark.parametrize("ending", ["cancelled", "crashed"])
def test_a_tool_whose_turn_ends_under_it_is_unknown_and_no_other_starts(alice, gate, ending):
    started, ended = [], threading.Event()

    def work(turn):
        try:
            with turn.action("pay"):
                gate.reached.set()
                gate.wait(30)
            with turn.action("ship"):
                started.append("ship")
        finally:
            ended.set()

    serve(work)
    response = alice.say(background=True)
    assert gate.reached.wait(30)

    ok(alice.http.post(f"/responses/{response['id']}/cancel")) if ending == "cancelled" else lose_lease()

    assert outcomes() == [("pay", "unknown")]
    gate.set()
    assert ended.wait(30)
    assert (outcomes(), started) == ([("pay", "completed")], [])


@pytest.mark.parametrize(("removal", "expected"), [("deleted", [("pay", "completed")]), ("erased", [])])
def test_a_tool_that_ends_after_its_session_is_gone(alice, gate, removal, expected):
    ended = threading.Event()

    def work(turn):
        with turn.action("pay"):
            gate.reached.set()
            gate.wait(30)
        ended.set()

    serve(work)
    alice.say(background=True, conversation="c")
    wait_until(gate.reached.is_set)

    if removal == "deleted":
        ok(alice.http.delete("/conversations/c"))
    else:
        erase_session(owner_of("alice"), rows(Session)[0].id, **BY)
    gate.set()

    assert ended.wait(30)
    assert (rows(Session), outcomes()) == ([], expected)


@pytest.mark.parametrize(
    ("repeatable", "expected"), [(False, True), (["search"], True), (["search", "pay"], False), (True, False)]
)
def test_a_turn_may_be_repeated_if_all_of_its_tools_may(alice, repeatable, expected):
    serve(lambda turn: (ToolCall(name, {}, "ok") for name in ("search", "pay")), repeatable=repeatable)
    alice.say()

    with transaction_of(owner := owner_of("alice")):
        assert has_unrepeatable(owner, rows(Turn)[0].id) == expected
    assert {one["agent_version"] for one in record()} == {"1"}


@pytest.mark.parametrize("repeatable", ["search", [1], None, 1])
def test_repeatable_is_a_list_of_names_or_a_bool(repeatable):
    with pytest.raises(agenthost.RegistrationError, match="repeatable of 'subject'"):
        serve(lambda turn: "", repeatable=repeatable)


def test_a_bad_action_fails_its_turn_with_the_cause(alice):
    serve(lambda turn: turn.action(None))

    alice.say()

    assert b"An action's name and server_label are of type str" in everything_stored()
    assert rows(Action) == []
