"""New turns go to an agent's newest version, and an answer to the version that asked."""

import io
from contextlib import suppress
from itertools import pairwise

import pytest
from agent_framework import WorkflowBuilder
from django.core.management import CommandError, call_command

import agenthost
from agenthost.agents import registry
from agenthost.agents.adapter import WORKFLOW_CHECKPOINTING, Inspection
from agenthost.runtime.queue import waiting
from sessions_app.models import Session, Turn
from tests.adapters.agent_framework import building
from tests.behaviour import kinds, steps
from tests.governance.people import exported, owner_of
from tests.support import admin, agents, chat, reviews
from tests.support.client import answer, decide, ok, text
from tests.support.database import lose_lease, rows
from tests.versions import shapes

NOT_SERVED = (400, "agent_version_not_served")
SHAPES = [shapes.plain, shapes.graph, shapes.workflow]


def version_of(response):
    return rows(Turn, response_id=response["id"])[0].agent_version


def preflight():
    """What it prints, and whether it passes."""
    printed = io.StringIO()
    with suppress(CommandError):
        call_command("preflight", stdout=printed)
        return printed.getvalue(), True
    return printed.getvalue(), False


@pytest.mark.sqlite_only
@pytest.mark.parametrize(("old", "new"), [*((kind, kind) for kind in kinds.KINDS), *pairwise(kinds.KINDS)])
def test_the_version_that_asked_pays_and_a_new_message_moves_on_to_the_newest(alice, model, ledger, old, new):
    paid_by_new = []

    def pay(amount: int) -> str:
        """Pay."""
        paid_by_new.append(amount)
        return f"receipt {amount}"

    kinds.load(old).register("subject", model.url, ledger.pay, default=True)
    first, second = alice.say("pay 5", conversation="c"), alice.say("pay 6", after=alice.say("hello"))
    kinds.load(new).register("subject", model.url, pay, version="2")

    done = alice.say(steps.decide(first), conversation="c")
    moved_on = alice.say("never mind", after=second)
    later = alice.say("pay 7", conversation="c")
    last = alice.say(steps.decide(later), conversation="c")

    assert [version_of(one) for one in (done, moved_on, later)] == ["1", "2", "2"]
    assert steps.shown(done)["results"] == ["receipt 5"]
    assert steps.heard(moved_on) == ["hello", "pay 6", "never mind"]
    assert steps.shown(last)["results"][-1] == "receipt 7"
    assert (ledger.paid, paid_by_new) == ([5], [7])


@pytest.mark.sqlite_only
@pytest.mark.parametrize("register", SHAPES)
def test_a_question_is_answered_in_its_own_shape_as_an_item_or_as_text(alice, register):
    register("1")
    asked, left = (alice.say(word, model="subject") for word in ("one", "two"))
    window = [chat.user("three"), chat.reply_to(alice, "three", model="subject")]
    register("2")

    again = alice.say("start again", after=left)

    assert text(alice.say(answer(asked, "yes"), after=asked)) == "1: yes"
    assert chat.reply_to(alice, [*window, chat.user("no")], model="subject")["content"] == "1: no"
    assert text(alice.say(answer(again, "maybe"), after=again)) == "2: maybe"


@pytest.mark.sqlite_only
@pytest.mark.parametrize("register", SHAPES)
def test_a_question_of_a_version_that_is_gone_can_be_skipped_in_a_chat_window(alice, register):
    register("1")
    window = [chat.user("hi"), chat.reply_to(alice, model="subject"), chat.user("yes")]
    registry.agents.clear()
    register("2")

    error = chat.error_of(alice, window, model="subject")
    window += [chat.user("Skip")]
    window += [chat.reply_to(alice, window, model="subject"), chat.user("skip")]

    assert (error["status"], error["code"]) == NOT_SERVED
    assert "`skip`" in error["message"]
    assert chat.reply_to(alice, window, model="subject")["content"] == "2: skip"


def test_a_pause_waits_for_its_version_and_its_user_can_move_on(alice):
    agents.payer()
    kept, left, denied = (alice.say(amount, model="payer", conversation=amount) for amount in "567")
    ok(alice.http.post("/conversations/5/items", json={"items": [chat.user("A note.")]}))
    registry.agents.clear()
    new = agents.payer(version="2")

    assert alice.refusal(decide(kept), conversation="5") == NOT_SERVED
    assert alice.refusal([*decide(left), chat.user("and")], conversation="6") == NOT_SERVED
    assert version_of(alice.say("Forget it.", conversation="6")) == "2"
    assert text(alice.say([*decide(denied, False), chat.user("No.")], conversation="7")) == "denied. "

    registry.agents.clear()
    old, _ = agents.payer(), agents.payer(version="2")
    assert text(alice.say(decide(kept), conversation="5")) == "paid. "
    assert (old.paid, new.paid) == ([5], [])


@pytest.mark.sqlite_only
def test_a_workflow_takes_over_from_a_paused_agent_of_another_kind(alice, model, ledger):
    kinds.load("langgraph").register("subject", model.url, ledger.pay)
    paused = alice.say("pay 5", model="subject")
    agenthost.register(
        "subject",
        lambda: WorkflowBuilder(start_executor=building.agent(model, name="a")).build(),
        version="2",
    )

    assert steps.heard(alice.say("never mind", after=paused)) == ["pay 5", "never mind"]


def test_a_reviewers_yes_waits_for_its_version_and_only_skip_gives_it_up(alice):
    agents.payer(reviewed=["pay"])
    kept, *_ = (alice.say(amount, model="payer", conversation=amount) for amount in "567")
    registry.agents.clear()
    new = agents.payer(version="2", reviewed=["pay"])
    for approval in reviews.waiting()[:2]:
        reviews.review(approval)

    assert "payer version 1 is not registered, and has 3 open pauses" in preflight()[0]
    assert alice.refusal("Any news?", conversation="7") == (400, "approval_awaits_reviewer")
    assert [version_of(alice.say("skip", conversation=one)) for one in "67"] == ["2", "2"]

    registry.agents.clear()
    old, _ = agents.payer(reviewed=["pay"]), agents.payer(version="2", reviewed=["pay"])
    assert version_of(reviews.continued(alice, kept["output"][0]["id"])) == "1"
    assert (old.paid, new.paid) == ([5], [])


def test_a_user_cannot_approve_an_old_pause_for_a_tool_that_is_now_reviewed(alice):
    old = agents.payer()
    paused = alice.say("5", model="payer")
    agents.payer(version="2", reviewed=["pay"])

    assert alice.refusal(decide(paused), previous_response_id=paused["id"]) == (
        403,
        "approval_needs_reviewer",
    )
    assert alice.say("5", after=paused)["output"][-1]["needs_reviewer"]
    assert old.paid == []


def test_pauses_that_are_answered_one_by_one_stay_with_their_version(alice):
    old = agents.payer()
    paused = alice.say("5 6", model="payer", conversation="c")
    window = [chat.user("7"), chat.reply_to(alice, "7", model="payer"), chat.user("approve")]
    new = agents.payer(version="2")

    for decision in decide(paused):
        alice.wait(alice.say([decision], conversation="c", background=True))
    chat.reply_to(alice, window, model="payer")

    assert (old.paid, new.turns) == ([5, 6, 7], [])


@pytest.mark.sqlite_only
def test_a_clients_function_output_goes_to_the_version_that_called_it_while_that_is_served(alice):
    async def run(turn):
        yield agenthost.FunctionCall("look", {}) if turn.text else "seen"

    agenthost.register("a", run)
    called = alice.say(model="a", tools=[{"type": "function", "name": "look"}])
    agenthost.register("a", run, version="2")
    assert version_of(alice.say(answer(called, "x"), after=called)) == "1"

    registry.agents["a"].earlier = ()
    assert version_of(alice.say(answer(called, "y"), after=called)) == "2"


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    ("findings", "refusal"),
    [
        (Inspection(problems={WORKFLOW_CHECKPOINTING: "It is broken."}), (503, "agent_not_ready")),
        (Inspection(applies=frozenset()), (400, "unsupported_parameter")),
    ],
)
def test_what_the_newest_version_refuses_does_not_stop_an_answer_to_an_older_one(alice, findings, refusal):
    old = agents.payer()
    paused = alice.say("5", model="payer")
    agents.payer(version="2")
    registry.agents["payer"]._inspection = findings

    assert alice.refusal(model="payer", instructions="Be brief.") == refusal
    alice.say(decide(paused), after=paused, instructions="Be brief.")
    assert old.paid == [5]


@pytest.mark.sqlite_only
def test_readiness_names_an_old_version_that_is_broken(alice):
    agents.payer(), agents.payer(version="2")
    registry.find("payer", "1")._inspection = Inspection(problems={WORKFLOW_CHECKPOINTING: "It is broken."})

    reply = alice.http.get(f"{alice.url}/readiness")

    assert reply.status_code == 503
    assert "payer version 1: It is broken." in reply.text


def test_a_worker_takes_only_the_turns_of_versions_that_it_serves(alice, no_worker):
    old = agents.recall()
    queued = alice.say(background=True)
    new = agents.recall(version="2")

    assert waiting([registry.find("recall", "2")], 5, {}, ()) == []
    no_worker()

    assert alice.wait(queued)["status"] == "completed"
    assert (len(old), new) == (1, [])


def test_an_interrupted_turn_is_resumed_by_its_own_version(alice):
    gate = agents.gated(resumable=True)
    queued = alice.say(model="gated", background=True)
    assert gate.entered.acquire(timeout=30)
    new = agents.recall("gated", version="2")

    lose_lease()
    assert gate.entered.acquire(timeout=30)
    gate.open.set()

    assert (alice.wait(queued)["status"], new) == ("completed", [])


@pytest.mark.sqlite_only
def test_a_retry_is_judged_by_the_version_that_ran(alice):
    agents.recall()
    send = {"json": {"input": "fail"}, "headers": {"idempotency-key": "k"}}
    alice.http.post("/responses", **send)
    new = agents.recall(version="2", repeatable=True)

    assert "A tool has run, or may have" in alice.http.post("/responses", **send).text
    assert new == []


def test_preflight_says_what_each_old_version_is_still_needed_for(alice, no_worker):
    agents.payer()
    paused = alice.say("5 6", model="payer", conversation="c")
    queued = alice.say(model="payer", background=True)
    agents.payer(version="2")
    alice.say("7", model="payer")
    both = registry.agents["payer"].earlier

    printed, passes = preflight()
    assert passes and "payer version 1 has 2 open pauses and 1 unfinished turn." in printed

    registry.agents["payer"].earlier = ()
    printed, passes = preflight()
    assert not passes and "payer version 1 is not registered, and has 2 open pauses" in printed
    assert printed.count("STRANDED") == 2
    assert "a-payer/u-alice/c-c: its version 1 is not registered" in printed

    registry.agents["payer"].earlier = both
    no_worker()
    alice.wait(queued), alice.say(decide(paused), conversation="c")
    printed, passes = preflight()
    assert passes and "payer version 1 has no pauses or unfinished turns left, and can be removed." in printed


def test_operators_see_each_turns_version(alice, operator):
    agents.recall(version="2024.1")
    alice.say(conversation="c")
    agents.recall(version="b")
    alice.say(conversation="c")

    page = admin.operator("vic", "viewer").get(admin.path_of("session", {"session_id": rows(Session)[0].id}))
    [session] = (
        one for one in exported(owner_of("alice")).values() if isinstance(one, dict) and "turns" in one
    )

    assert "Version 2024.1" in admin.words(page)
    assert [turn["agent_version"] for turn in session["turns"]] == ["2024.1", "b"]
    assert ok(operator().get("/users/alice/sessions"))["data"][0]["agent_version"] == "b"
