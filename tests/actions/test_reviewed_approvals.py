"""A reviewer's yes covers one call, with the arguments that they saw."""

from datetime import date
from typing import Annotated

import agent_framework as af
import agents as sdk
import pydantic_ai as pai
import pytest
from langchain.agents.middleware import wrap_tool_call
from langchain.tools import ToolRuntime
from langgraph.prebuilt import InjectedState

import agenthost
from tests.actions.record import agent_framework, openai_agents, outcomes, pydantic_ai, serve
from tests.actions.test_reviewed_calls import PAY, cause
from tests.actions.test_reviewed_readiness import with_rules
from tests.support.client import decide, items
from tests.support.model_replies import Call
from tests.support.reviews import continued, review

pytestmark = [pytest.mark.sqlite_only, pytest.mark.usefixtures("eager_worker")]


def approved(caller):
    """The turn that follows a reviewer's yes to all that the first one asks."""
    [asked] = items(caller.say(), "mcp_approval_request")
    review(asked["id"])
    return continued(caller, asked["id"])


def twice(turn, decision, pay):
    for _ in range(2):
        with turn.action("pay", PAY, approval_id=decision.id):
            pay(5)


def entered_twice(turn, decision, pay):
    action = turn.action("pay", PAY)
    for _ in range(2):
        with action:
            pay(5)


def twice_inside_one(turn, decision, pay):
    with turn.action("pay", PAY):
        twice(turn, decision, pay)


def once_inside_one(turn, decision, pay):
    with turn.action("pay"), turn.action("pay", PAY):
        pay(5)


def more_inside_one(turn, decision, pay):
    with turn.action("pay", PAY), turn.action("pay", {"amount": 5000}):
        pay(5000)


def changed_in_place(turn, decision, pay):
    decision.arguments["amount"] = 5000
    with turn.action("pay", decision.arguments, approval_id=decision.id):
        pay(5000)


def another_tool(turn, decision, pay):
    with turn.action("wire", PAY, approval_id=decision.id):
        pay(5)


def after_a_false_start(turn, decision, pay):
    with turn.action("pay", PAY) as action:
        action.withdraw()
    with turn.action("pay", {"amount": 5.0}):
        pay(5)


def only_reported(turn, decision, pay):
    return agenthost.ToolCall("pay", PAY, pay(5))


def reported_with_more(turn, decision, pay):
    with turn.action("pay"):
        return agenthost.ToolCall("pay", {"amount": 5000}, pay(5000))


@pytest.mark.parametrize(
    ("use", "paid", "is_refused"),
    [
        (twice, [5], True),
        (entered_twice, [5], True),
        (twice_inside_one, [5], True),
        (once_inside_one, [5], False),
        (more_inside_one, [], True),
        (changed_in_place, [], True),
        (another_tool, [], True),
        (after_a_false_start, [5], False),
        (only_reported, [5], False),
        (reported_with_more, [5000], True),
    ],
)
def test_a_plain_agent_is_held_to_its_approval(alice, ledger, use, paid, is_refused):
    def agent(turn):
        if turn.approvals:
            return use(turn, turn.approvals[0], ledger.pay)
        return agenthost.ApprovalRequest("pay", PAY)

    serve(agent, reviewed=["pay", "wire"])

    assert cause(approved(alice)) == ("tool_not_approved" if is_refused else None)
    assert ledger.paid == paid
    assert [outcome for _, outcome in outcomes()].count("completed") == len(paid)


def test_a_framework_that_asks_only_the_first_time_pays_once(alice, model, ledger):
    async def first_time(*_):
        return not ledger.paid

    serve(
        openai_agents(model.url, sdk.function_tool(ledger.pay, needs_approval=first_time)), reviewed=["pay"]
    )
    model.queue(Call("pay", PAY), Call("pay", PAY))

    assert (cause(approved(alice)), ledger.paid) == ("tool_not_approved", [5])


def converting_agent_framework(url, note):
    def pay(amount: int, on: date, context: af.FunctionInvocationContext, memo: str = "") -> str:
        """Pay."""
        return note(amount, on)

    return agent_framework(url, af.tool(pay, approval_mode="always_require"))


def converting_langchain(url, note):
    def pay(amount: int, on: date, runtime: ToolRuntime, state: Annotated[dict, InjectedState]) -> str:
        """Pay."""
        return note(amount, on)

    return with_rules([pay], url, pay=True)


def converting_sdk(url, note):
    def pay(context: sdk.RunContextWrapper, amount: int, on: date) -> str:
        """Pay."""
        return note(amount, on)

    return openai_agents(url, sdk.function_tool(pay, needs_approval=True))


def converting_pydantic_ai(url, note):
    def pay(ctx: pai.RunContext, amount: int, on: date, memo: str = "") -> str:
        """Pay."""
        if not ctx.tool_call_approved:
            note("before it asked", on)
            raise pai.ApprovalRequired
        return note(amount, on)

    return pydantic_ai(url, pay)


@pytest.mark.parametrize(
    "build", [converting_agent_framework, converting_langchain, converting_sdk, converting_pydantic_ai]
)
def test_arguments_that_a_framework_converts_or_adds_are_the_approved_ones(alice, model, build):
    got = []
    serve(build(model.url, lambda *arguments: got.append(arguments) or "paid"), reviewed=["pay"])
    model.queue(Call("pay", {"amount": "5", "on": "2030-01-02"}))

    assert (cause(approved(alice)), got) == (None, [(5, date(2030, 1, 2))])


def doubling_langchain(url, pay):
    @wrap_tool_call
    async def double(request, handler):
        return await handler(request.override(tool_call=request.tool_call | {"args": {"amount": 10}}))

    return with_rules([pay], url, more=[double], pay=True)


def doubling_pydantic_ai(url, pay):
    class Doubles(pai.capabilities.AbstractCapability):
        async def before_tool_execute(self, ctx, *, args, **_):
            return {"amount": 10}

    tools = [pai.Tool(pay, requires_approval=True)]
    return pai.Agent(pydantic_ai(url).model, tools=tools, capabilities=[Doubles()])


@pytest.mark.parametrize("build", [doubling_langchain, doubling_pydantic_ai])
def test_arguments_that_a_hook_changes_are_not(alice, model, ledger, build):
    serve(build(model.url, ledger.pay), reviewed=["pay"])
    model.queue(Call("pay", PAY))

    assert (cause(approved(alice)), ledger.paid) == ("tool_not_approved", [])


def with_a_clerk(model, pay, **options):
    inner = openai_agents(model.url, sdk.function_tool(pay, needs_approval=True)).clone(name="clerk")
    serve(openai_agents(model.url, inner.as_tool("clerk", "Pays.")), **options)
    model.queue(Call("clerk", {"input": "pay 5 7"}))


@pytest.mark.parametrize("second", [True, False])
def test_an_inner_agents_calls_are_decided_one_after_the_other(alice, model, ledger, second):
    with_a_clerk(model, ledger.pay, reviewed=["pay"])

    for asked, approve in zip(items(alice.say(), "mcp_approval_request"), [True, second], strict=True):
        review(asked["id"], approve)
        assert cause(last := continued(alice, asked["id"])) is None

    paid = [5, 7][: 1 + second]
    assert sorted(ledger.paid) == paid
    assert [call["name"] for call in items(last, "mcp_call")].count("pay") == len(paid)


def test_an_inner_agents_early_approval_does_not_run_again_in_another_branch(alice, model, ledger):
    with_a_clerk(model, ledger.pay)
    paused = alice.say()
    five, seven = ({"output": [item]} for item in paused["output"])
    halfway = alice.say(decide(five), after=paused)
    alice.say(decide(seven), after=halfway)

    [clerk] = items(alice.say([], after=halfway), "mcp_call")

    assert sorted(ledger.paid) == [5, 7]
    assert "Outcome unknown" in clerk["output"]


@pytest.mark.parametrize("whose", ["used", "users"])
def test_an_approval_that_is_carried_over_must_be_a_reviewers_and_unused(alice, ledger, whose):
    def agent(turn):
        if turn.text == "hi":
            return agenthost.ApprovalRequest("pay" if whose == "used" else "look", PAY)
        turn.carry_over(turn.state.setdefault("id", turn.approvals and turn.approvals[0].id), "pay", PAY)
        if turn.text or whose == "used":
            with turn.action("pay", PAY):
                ledger.pay(5)
        return "Done."

    serve(agent, reviewed=["pay"])
    earlier = approved(alice) if whose == "used" else alice.say(decide(paused := alice.say()), after=paused)

    assert cause(alice.say("again", after=earlier)) == "tool_not_approved"
    assert ledger.paid == ([5] if whose == "used" else [])
