"""However a graph asks for approval, the approved tool runs once and its result is kept."""

import json

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, PIIMiddleware, before_model
from langgraph.prebuilt import ToolNode
from langgraph.types import interrupt

import agenthost
from agenthost.adapters.langgraph import needs_approval
from agenthost.testing import AgentFailed
from tests.adapters.langgraph.graphs import decision, say, sequence, serve, tool_calls, tool_loop
from tests.support.model_replies import Call, Fail


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    def pay(amount: int) -> str:
        """Pay an amount."""
        paid.append(amount)
        return f"receipt {amount}"

    return pay


@pytest.fixture(params=["needs_approval", "subgraph", "batched", "per_call"])
def payer(request, llm, pay):
    graph = tool_loop(llm, ToolNode([pay], awrap_tool_call=needs_approval("pay")))
    if request.param == "subgraph":
        graph = sequence(("inner", graph.compile()))
    elif request.param != "needs_approval":
        middleware = HumanInTheLoopMiddleware({"pay": True}, interrupt_mode=request.param)
        graph = create_agent(llm, [pay], middleware=[middleware])
    serve(graph)


def test_each_call_is_decided_on_its_own(ann, model, payer, paid):
    paused = ann.send("pay 5 7")
    five, seven = paused.approvals
    done = paused.send([decision(five, False) | {"reason": "Too early."}, decision(seven)])

    assert [json.loads(asked["arguments"]) for asked in paused.approvals] == [{"amount": 5}, {"amount": 7}]
    assert paid == [7]
    assert tool_calls(done) == [("pay", {"amount": 7}, "receipt 7")]
    assert done.items("mcp_call")[0]["approval_request_id"] == seven["id"]
    assert "Too early." in model.requests[-1].results[0]


def test_approvals_may_come_in_separate_turns(ann, payer, paid):
    paused = ann.send("pay 5 7")
    five, seven = paused.approvals
    half = paused.send([decision(seven)])
    done = half.send([decision(five)])

    assert not half.approvals
    assert sorted(paid) == [5, 7]
    assert sorted(output for *_, output in tool_calls(half) + tool_calls(done)) == ["receipt 5", "receipt 7"]
    assert sorted(json.loads(done.text)["results"]) == ["receipt 5", "receipt 7"]


def test_moving_on_after_one_approval_tells_the_model_its_result(ann, model, payer, paid):
    paused = ann.send("pay 5 7")
    reply = paused.send([decision(paused.approvals[0])]).send("enough")

    assert paid == [5]
    assert "receipt 5" in model.requests[-1].results
    assert model.requests[-1].heard == ["pay 5 7", "enough"]
    assert not reply.approvals


def test_the_result_outlives_a_failure(ann, model, payer, paid):
    paused = ann.send("pay 5", conversation="c")
    model.queue(Fail())
    with pytest.raises(AgentFailed):
        paused.approve()

    assert json.loads(ann.send([], conversation="c").send("well?").text)["results"] == ["receipt 5"]
    assert paid == [5]


def test_an_approval_on_another_branch_is_not_acted_on_again(ann, payer, paid):
    paused = ann.send("pay 5 7")
    paused.send([decision(paused.approvals[0])]).send("enough")

    after = paused.send("and here?")

    assert paid == [5]
    assert json.loads(after.text)["heard"] == ["pay 5 7", "and here?"]


def test_a_tool_beside_an_approved_one_runs_once(ann, model, llm, pay):
    looked = []

    def look() -> str:
        """Look."""
        looked.append(True)
        return "seen"

    serve(tool_loop(llm, ToolNode([pay, look], awrap_tool_call=needs_approval("pay"))))
    model.queue([Call("look"), Call("pay", {"amount": 5})])

    assert json.loads(ann.send("go").approve().text)["results"] == ["seen", "receipt 5"]
    assert looked == [True]


def test_any_node_may_ask_for_approval(ann):
    async def publish(state):
        approved = interrupt(agenthost.ApprovalRequest("publish", {"text": state["messages"][-1].text}))
        return say(f"{approved}")

    serve(sequence(publish))
    done = ann.send("news").approve()

    assert (done.text, tool_calls(done)) == ("True", [("publish", {"text": "news"}, None)])
    assert ann.send("news").deny().text == "False"


def test_a_node_that_would_use_an_approval_twice_fails(ann, paid):
    async def pay_both(state):
        for amount in (5, 7):
            if interrupt(agenthost.ApprovalRequest("pay", {"amount": amount})):
                paid.append(amount)

    serve(sequence(pay_both))
    with pytest.raises(AgentFailed, match="use its approval twice"):
        ann.send("go").approve().approve()
    assert paid == [5]


def test_a_tool_may_ask_for_itself_unless_it_shares_its_task(ann, llm, paid):
    async def pay(amount: int) -> str:
        """Pay an amount."""
        if interrupt(agenthost.ApprovalRequest("pay", {"dollars": amount})):
            paid.append(amount)
        return "done"

    serve(tool_loop(llm, ToolNode([pay])))

    assert tool_calls(ann.send("pay 3").approve()) == [("pay", {"dollars": 3}, "done")]
    with pytest.raises(AgentFailed, match="while it ran several tools"):
        ann.send("pay 5 7")
    assert paid == [3]


def test_odd_characters_survive_a_pause(ann, model, llm):
    def echo(text: str) -> str:
        """Echo."""
        return "a\0b\ud83d"

    serve(tool_loop(llm, ToolNode([echo], awrap_tool_call=needs_approval("echo"))))
    model.queue([Call("echo", {"text": "a\0b\ud83d"}), Call("echo", {"text": ""})])
    paused = ann.send("\0")
    half = paused.send([decision(paused.approvals[0])])

    # LangGraph's serializer has a replacement of its own.
    assert tool_calls(half) == [("echo", {"text": "a\0b?"}, "a\0b\ufffd")]
    assert json.loads(half.send("enough").text)["heard"] == ["\0", "enough"]


def test_a_breakpoint_is_an_approval(ann, llm, pay, paid):
    serve(tool_loop(llm, ToolNode([pay])).compile(interrupt_before=["tools"]))
    paused = ann.send("pay 5")

    about = {"next": ["tools"], "tool_calls": [{"name": "pay", "arguments": {"amount": 5}}]}
    assert [(one["name"], json.loads(one["arguments"])) for one in paused.approvals] == [("continue", about)]
    assert json.loads(ann.send("pay 7").deny().text)["results"] == ["The user denied this call."]
    assert json.loads(ann.send("pay 7").send("no").text)["heard"] == ["pay 7", "no"]
    assert paid == []
    assert json.loads(paused.approve().text)["results"] == ["receipt 5"]
    assert not paused.send("and here?").approvals
    assert paid == [5]


def test_one_breakpoint_may_follow_another(ann):
    nodes = [(name, lambda state, name=name: say(name)) for name in "abc"]
    serve(sequence(*nodes).compile(interrupt_after=["a", "b", "c"]))
    first = ann.send("go")
    second = first.approve()
    third = second.approve()

    assert [first.text, second.text, third.text, third.approvals] == ["a", "b", "c", []]


def test_needs_approval_refuses_anything_but_names(pay):
    with pytest.raises(TypeError, match="names of tools"):
        needs_approval(pay)


@pytest.mark.parametrize("mode", ["batched", "per_call"])
def test_an_approval_has_its_description(ann, llm, pay, mode):
    about = {"pay": {"allowed_decisions": ["approve", "reject"], "description": "Money leaves."}}
    serve(create_agent(llm, [pay], middleware=[HumanInTheLoopMiddleware(about, interrupt_mode=mode)]))

    assert ann.send("pay 5").approvals[0]["description"] == "Money leaves."


def test_a_result_that_a_guard_blocks_is_never_shown(host, ann, llm, pay, paid):
    host.raise_failures = False
    guard = PIIMiddleware("receipt", detector="receipt", strategy="block", apply_to_tool_results=True)
    serve(create_agent(llm, [pay], middleware=[HumanInTheLoopMiddleware({"pay": True}), guard]))
    failed = ann.send("pay 5", conversation="c").approve()
    after = ann.send("Well?", conversation="c")

    assert (failed.status, paid) == ("failed", [5])
    assert "receipt" not in json.dumps([failed.response, after.response])


def test_a_result_waits_for_its_hook_while_another_approval_is_open(ann, llm, pay):
    @before_model
    def redact(state, runtime):
        results = [one for one in state["messages"] if one.type == "tool"]
        return {"messages": [one.model_copy(update={"content": "hidden"}) for one in results]}

    asks = HumanInTheLoopMiddleware({"pay": True}, interrupt_mode="per_call")
    serve(create_agent(llm, [pay], middleware=[asks, redact]))
    paused = ann.send("pay 5 7")
    half = paused.send([decision(paused.approvals[0])])
    done = half.send([decision(paused.approvals[1])])

    assert [output for *_, output in tool_calls(half) + tool_calls(done)] == ["hidden", "hidden"]
