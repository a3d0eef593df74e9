"""For every kind of agent, a reviewed tool runs once on a reviewer's yes, and never without one."""

import asyncio
import json

import pytest

import agenthost
from agenthost.agents import registry
from tests.actions.record import record
from tests.behaviour import kinds
from tests.behaviour.forms import FORMS
from tests.behaviour.steps import heard, pauses, shown
from tests.privacy.conftest import direct  # noqa: F401
from tests.replays.windows import Window
from tests.support.client import decide, items
from tests.support.model_replies import Call
from tests.support.reviews import continued, make_overdue, review, waiting
from tests.toolboxes import agents as with_toolboxes
from tests.toolboxes.conftest import shop, start_server  # noqa: F401

pytestmark = [pytest.mark.sqlite_only, pytest.mark.usefixtures("eager_worker")]
WAITS = (400, "approval_awaits_reviewer")


@pytest.fixture(params=[*kinds.KINDS, "workflow", "langchain_batched"])
def ran(request, model):
    """Registers the default agent, whose `pay` is reviewed. Gives the calls that it has run."""
    calls = []

    def pay(amount: int) -> str:
        """Pay."""
        calls.append(("pay", amount, dict(agenthost.current_turn().claims)))
        return f"receipt {amount}"

    def tip(amount: int) -> str:
        """Tip."""
        calls.append(("tip", amount, {}))
        return f"tipped {amount}"

    register = FORMS.get(request.param) or kinds.load(request.param).register
    register("subject", model.url, pay, tip, default=True, reviewed=["pay"])
    return calls


def with_claims(request):
    return agenthost.Identity(user_id="alice", claims={"plan": "gold"})


def asked(response, name="pay", amount=5):
    [found] = [
        item
        for item in pauses(response)
        if (item["name"], json.loads(item["arguments"])) == (name, {"amount": amount})
    ]
    return found


def answers_together():
    return asyncio.run(registry.agents["subject"].inspection()).answers_together


def settle(caller, approval):
    """Wait for the host's turn, which an agent that needs all of its answers at once does not get yet."""
    if not answers_together():
        assert continued(caller, approval)["status"] == "completed"


@pytest.mark.parametrize("ran", [*kinds.KINDS, *FORMS], indirect=True)
def test_a_reviewers_yes_pays_once_as_the_asker(alice, model, ran, settings):
    settings.AGENTHOST_IDENTITY = f"{__name__}.with_claims"
    paused = alice.say("pay 5", conversation="c", instructions="Be brief.")
    assert alice.refusal(decide(paused), conversation="c") == (403, "approval_needs_reviewer")
    assert alice.refusal("Any news?", conversation="c") == WAITS

    review(approval := asked(paused)["id"])
    done = continued(alice, approval)

    assert shown(done) == {"heard": ["pay 5"], "results": ["receipt 5"]}
    assert "Be brief." in model.requests[-1].instructions
    assert heard(alice.say("thanks", conversation="c")) == ["pay 5", "thanks"]
    assert ran == [("pay", 5, {"plan": "gold"})]
    assert [(one["outcome"], one["approval_id"]) for one in record()] == [("completed", approval)]


def test_a_review_that_ends_without_a_yes(alice, ran):
    paused = {name: alice.say("pay 5", conversation=name) for name in ("denied", "withdrawn", "expired")}

    review(denied := asked(paused["denied"])["id"], False)
    assert len(shown(continued(alice, denied))["results"]) == 1
    withdrawn = alice.say(decide(paused["withdrawn"], False), conversation="withdrawn")
    assert len(shown(withdrawn)["results"]) == 1
    make_overdue()

    for name in paused:
        assert heard(alice.say("and now?", conversation=name)) == ["pay 5", "and now?"]
    assert (ran, record()) == ([], [])


@pytest.mark.parametrize(
    ("ran", "second"),
    [
        *((name, True) for name in (*kinds.KINDS, *FORMS)),
        ("langchain_batched", False),
        ("pydantic_ai", False),
    ],
    indirect=["ran"],
)
def test_two_reviewed_calls(alice, ran, second):
    paused = alice.say("pay 5 7", conversation="c")
    five, seven = asked(paused)["id"], asked(paused, amount=7)["id"]

    review(five)
    settle(alice, five)
    assert alice.refusal("Any news?", conversation="c") == (400, "approval_awaits_reviewer")
    review(seven, second)
    results = shown(continued(alice, seven))["results"]

    assert len(results) == 2 and "receipt 5" in results and ("receipt 7" in results) == second
    assert sorted(amount for _, amount, _ in ran) == [5, 7][: 1 + second]
    assert {one["approval_id"] for one in record()} == {five, seven if second else five}


@pytest.mark.parametrize("first", ["reviewer", "user"])
def test_a_reviewed_call_beside_an_ordinary_one(alice, model, ran, first):
    model.queue([Call("pay", {"amount": 5}), Call("tip", {"amount": 5})])
    paused = alice.say("go", conversation="c")
    pay, users_yes = asked(paused)["id"], decide({"output": [asked(paused, "tip")]})

    if first == "user" and not answers_together():
        assert alice.say(users_yes, conversation="c")["status"] == "completed"
        assert "pay" not in [name for name, *_ in ran]
        review(pay)
        done = continued(alice, pay)
    else:
        if first == "user":
            assert alice.refusal(users_yes, conversation="c") == WAITS
        review(pay)
        settle(alice, pay)
        done = alice.say(users_yes, conversation="c")

    assert sorted(shown(done)["results"]) == ["receipt 5", "tipped 5"]
    assert sorted(name for name, *_ in ran) == ["pay", "tip"]


def test_a_chat_window_decides_what_the_hosts_turn_asked_its_user(direct, model, ran):  # noqa: F811
    model.queue(Call("pay", {"amount": 5}), Call("tip", {"amount": 2}))
    window = Window(direct, "chat")
    window.say("go")
    review(approval := waiting()[0])
    continued(direct, approval)

    assert "Approval needed" in window.say("Any news?")
    window.say("approve")

    assert json.loads(window.say("thanks")) == {
        "heard": ["go", "thanks"],
        "results": ["receipt 5", "tipped 2"],
    }
    assert [name for name, *_ in ran] == ["pay", "tip"]


@pytest.mark.parametrize("build", [None, *with_toolboxes.FRAMEWORKS])
def test_a_reviewed_call_of_a_toolbox(alice, model, shop, build):  # noqa: F811
    if build:
        agenthost.register(
            "subject", build(model.url), default=True, toolboxes=[shop.toolbox()], reviewed=["pay"]
        )
    else:
        with_toolboxes.caller(shop.toolbox(), reviewed=["pay"])
    paused = alice.say("pay 5" if build else with_toolboxes.calls(pay={"amount": 5}))
    assert alice.refusal(decide(paused), previous_response_id=paused["id"])[0] == 403

    review(approval := asked(paused)["id"])
    done = continued(alice, approval)

    assert (done["status"], [call["output"] for call in items(done, "mcp_call")]) == (
        "completed",
        ["pay 5 done"],
    )
    assert shop.ran == [("pay", {"amount": 5})]
