"""Clients that replay their history go on after a review, though they never saw the host's turn."""

import json
from types import SimpleNamespace

import pytest

import agenthost
from sessions_app.models import Approval, Session
from tests.replays.windows import STYLES, Window, assistant, user
from tests.support.client import decide, refusal, text
from tests.support.database import content, rows
from tests.support.reviews import (
    WAITS,
    continued,
    decisions_logged,
    review,
    waiting,
)
from tests.support.servers import wait_until


@pytest.fixture
def counter(api):
    """Counts its turns in its state, and says so."""
    seen = []

    @agenthost.agent("counter", default=True, reviewed=["pay"])
    async def run(turn):
        seen.append(turn)
        turn.state["count"] = turn.state.get("count", 0) + 1
        for decision in turn.approvals:
            if decision.approved:
                yield agenthost.ToolCall(decision.name, {}, "done")
        yield f"Turn {turn.state['count']}."
        if turn.text in ("pay", "mail"):
            yield agenthost.ApprovalRequest(turn.text, {})

    return seen


@pytest.mark.parametrize("style", STYLES)
def test_a_replayed_chat_goes_on_from_the_turn_that_it_never_saw(direct, counter, style):
    window = Window(direct, style, headers={"x-agent-pauses": "text"})
    shown = window.say("pay")
    assert "Waiting for a reviewer" in shown and "`approve`" not in shown
    assert refusal(window.post([user("approve")])) == (403, "approval_needs_reviewer")
    assert refusal(window.post([user("Any news?")])) == WAITS

    review(public_id := waiting()[0])
    continued(direct, public_id)

    said = [window.say(words)[:7] for words in ("Any news?", "mail", "approve", "Thanks", "Bye")]
    assert said == [f"Turn {number}." for number in range(3, 8)] and len(rows(Session)) == 1
    assert [item["name"] for item in counter[-1].history if item["type"] == "mcp_call"] == ["pay", "mail"]


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("fetches", [False, True])
def test_a_client_that_replays_items_need_not_fetch_the_hosts_turn(alice, counter, fetches, background):
    history = [user("pay"), *alice.say("pay")["output"]]
    review(public_id := waiting()[0])
    response = continued(alice, public_id)
    history += response["output"] if fetches else []

    for number in (3, 4):
        history.append(user("Next"))
        response = alice.wait(alice.say(history, background=background))
        assert text(response) == f"Turn {number}."
        history += response["output"]


@pytest.mark.parametrize("keeps", ["nothing", "an empty reply", "the error"])
@pytest.mark.parametrize("withdraws", [True, False])
def test_a_chat_window_goes_on_after_its_refused_messages(direct, counter, keeps, withdraws):
    window, sent = Window(direct, "chat"), []
    window.say("pay")
    for words in ("approve", "Any news?"):
        sent.append(user(words))
        error = window.post(sent).json()["error"]["message"]
        sent += [] if keeps == "nothing" else [assistant(f"Error: {error}" if keeps == "the error" else "")]

    if not withdraws:
        review(public_id := waiting()[0])
        continued(direct, public_id)

    first = 2 if withdraws else 3
    assert window.say([*sent, user("deny" if withdraws else "And now?")]) == f"Turn {first}."
    assert window.say("Thanks") == f"Turn {first + 1}."
    assert [decider for *_, decider in decisions_logged()] == ["user" if withdraws else "reviewer"]


def test_a_chat_that_was_cut_still_tells_the_agent_what_was_paid(direct, counter):
    window = Window(direct, "chat")
    window.say("Hello"), window.say("pay")
    review(public_id := waiting()[0])
    continued(direct, public_id)
    del window.exchanges[0]

    window.say("Was it paid?")

    assert [item["output"] for item in counter[-1].input if item["type"] == "mcp_call"] == ["done"]


def test_a_chat_window_can_withdraw_what_the_hosts_turn_asked_for(direct, api):
    @agenthost.agent("twice", default=True, reviewed=["pay"])
    async def run(turn):
        if turn.text == "pay" or any(one.approved for one in turn.approvals):
            yield agenthost.ApprovalRequest("pay", {})
        yield "Fine."

    window = Window(direct, "chat")
    window.say("pay")
    review(public_id := waiting()[0])
    continued(direct, public_id)

    assert refusal(window.post([user("Well?")])) == WAITS
    assert window.say("deny") == window.say("Thanks") == "Fine." and not waiting()
    assert len(rows(Session)) == 1


@pytest.fixture
def asks_again(api):
    """After a reviewed `pay`, it asks its user something. Says how many turns it has had."""
    seen = SimpleNamespace(turns=[], asks=agenthost.ApprovalRequest("mail", {"to": "bob"}))

    @agenthost.agent("again", default=True, reviewed=["pay"])
    async def run(turn):
        seen.turns.append(turn)
        turn.state["count"] = turn.state.get("count", 0) + 1
        yield f"Turn {turn.state['count']}."
        if turn.text == "pay":
            yield agenthost.ApprovalRequest("pay", {})
        if any(one.name == "pay" for one in turn.approvals):
            yield seen.asks

    return seen


def after_the_hosts_turn(window):
    """The window has been refused once, and kept the error."""
    window.say("pay")
    error = window.post([user("Well?")]).json()["error"]["message"]
    window.exchanges.append(([user("Well?")], [assistant(error)]))
    review(public_id := waiting()[0])
    continued(window.caller, public_id)


@pytest.mark.sqlite_only
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("style", STYLES)
def test_a_chat_window_is_shown_what_the_hosts_turn_asked_and_can_approve_it(
    direct, asks_again, style, stream
):
    window = Window(direct, style, stream=stream, headers={"x-agent-pauses": "text"})
    after_the_hosts_turn(window)

    shown = window.say("approve" if stream else "Any news?")

    assert all(words in shown for words in ("was not passed on", "Turn 2.", "Approval needed", '"to": "bob"'))
    assert (len(waiting()), len(asks_again.turns)) == (1, 2)
    assert window.say("approve") == "Turn 3."
    assert [(one.name, one.approved) for one in asks_again.turns[-1].approvals] == [("mail", True)]
    assert [window.say(words) for words in ("Thanks", "Bye")] == ["Turn 4.", "Turn 5."]
    assert "passed on" not in json.dumps(asks_again.turns[-1].history) and len(rows(Session)) == 1


@pytest.mark.sqlite_only
@pytest.mark.parametrize("asks", [None, agenthost.Question("Which address?")], ids=["approval", "question"])
def test_a_message_after_the_window_was_shown_the_pause_counts_as_usual(direct, asks_again, asks):
    asks_again.asks = asks or asks_again.asks
    after_the_hosts_turn(window := Window(direct, "chat"))
    window.say("Any news?")

    assert [window.say(words) for words in ("At home", "Bye")] == ["Turn 3.", "Turn 4."]

    assert [one.output for one in asks_again.turns[2].answers] == ["At home"] * bool(asks)
    assert decisions_logged()[-1][0] == ("answered" if asks else "superseded")
    del window.exchanges[0]
    assert window.say("A cut history") == "Turn 1."


@pytest.mark.parametrize("names", ["the paused response", "whole", "references"])
def test_a_client_of_items_is_given_the_request_that_it_never_saw(alice, asks_again, names):
    window = Window(alice, "whole" if names == "the paused response" else names)
    window.say("pay")
    review(public_id := waiting()[0])
    hosts = continued(alice, public_id)

    if names == "the paused response":
        shown = alice.say("Any news?", after=window.response)
        last = text(alice.say("Bye", after=alice.say(decide(shown), after=shown)))
    else:
        window.say("Any news?")
        window.say(decide(shown := window.response))
        last = window.say("Bye")

    assert (shown["id"], decide(shown), last) == (hosts["id"], decide(hosts), "Turn 4.")
    assert decisions_logged()[-1] == ("approved", "end user", "user")


class OneAtATime(agenthost.Adapter):
    def __init__(self):
        self.heard = []

    async def inspect(self):
        return agenthost.Inspection(applies=frozenset())

    async def run(self, turn):
        self.heard.append(turn.text)
        yield "Fine."
        if turn.text in ("pay", "mail"):
            yield agenthost.ApprovalRequest(turn.text, {})


@pytest.mark.sqlite_only
@pytest.mark.parametrize("style", ["chat", "whole"])
@pytest.mark.parametrize("keeps_errors", [False, True])
def test_an_agent_that_takes_one_message_is_not_given_those_that_were_refused(alice, style, keeps_errors):
    agenthost.register("single", agent := OneAtATime(), default=True, reviewed=["pay"])
    window = Window(alice, style)
    window.say("pay")
    for words in ("Well?", "Hello?"):
        reply = window.post([user(words)])
        assert refusal(reply) == WAITS
        window.exchanges.append(([user(words)], [assistant(reply.json()["error"]["message"])] * keeps_errors))
    review(public_id := waiting()[0])
    continued(alice, public_id)

    window.say("And now?"), window.say("mail")
    window.say("approve" if style == "chat" else decide(window.response)), window.say("Bye")

    assert list(filter(None, agent.heard)) == ["pay", "And now?", "mail", "Bye"] and len(rows(Session)) == 1
    assert refusal(window.post([user("One"), user("Two")])) == (400, "unsupported_parameter")


class Together(agenthost.Adapter):
    def __init__(self):
        self.done = []

    async def inspect(self):
        return agenthost.Inspection(answers_together=True, applies=frozenset(["earlier_messages"]))

    async def run(self, turn):
        self.done += [one.name for one in turn.approvals if one.approved]
        yield "Fine."
        for name in ("pay", "mail") if turn.text == "go" else ():
            yield agenthost.ApprovalRequest(name, {})


def test_an_agent_that_needs_all_answers_at_once_waits_for_the_users_own(alice):
    agenthost.register("both", agent := Together(), default=True, reviewed=["pay"])
    window = Window(alice, "chat")
    window.say("go")
    assert refusal(window.post([user("approve")])) == WAITS
    review(waiting()[0])
    wait_until(lambda: rows(Approval, unused=True, due_at=None))
    assert refusal(window.post([user("Any news?")])) == (400, "approvals_incomplete")

    window.say([user("approve"), user("Any news?"), user("approve")])

    assert agent.done == ["pay", "mail"]


def test_it_goes_on_when_the_user_gives_up_their_own_from_another_session(alice):
    agenthost.register("both", agent := Together(), default=True, reviewed=["pay"])
    paused = alice.say("go")
    review(public_id := waiting()[0])
    wait_until(lambda: rows(Approval, unused=True, due_at=None))

    alice.say([user("Edited"), *paused["output"], user("Hello")])

    continued(alice, public_id)
    assert agent.done == ["pay"] and not any(content(row, "asker") for row in rows(Approval))
