"""One reply of the model may mix tools that need approval, the client's functions, and ordinary tools."""

import json

import pytest
from agent_framework import (
    CompactionProvider,
    Content,
    ContextProvider,
    InMemoryHistoryProvider,
    Message,
    SlidingWindowStrategy,
    ToolApprovalMiddleware,
    ToolResultCompactionStrategy,
)

import agenthost
from agenthost.agents import registry
from tests.adapters.agent_framework.building import CLIENTS, Wrapper, agent, serve
from tests.behaviour.steps import shown, user
from tests.support.client import answer, decide, items
from tests.support.model_replies import Call, Raw

WEATHER = [{"type": "function", "name": "weather", "parameters": {"type": "object", "properties": {}}}]


@pytest.fixture(params=CLIENTS)
def looked(request, model, ledger):
    looked = []

    def look() -> str:
        looked.append(True)
        return "seen"

    serve(agent(model, request.param, pay=ledger.pay, tools=[look]))
    return looked


def one_of(response, index):
    return {"output": [items(response, "mcp_approval_request")[index]]}


def test_a_client_function_is_handed_over_and_its_output_may_branch(alice, model, looked):
    model.queue(Call("weather", {"city": "Oslo"}, "call_w"))
    asked = alice.say(tools=WEATHER)

    [call] = items(asked, "function_call")
    assert (call["call_id"], call["arguments"]) == ("call_w", '{"city": "Oslo"}')
    for output in ("rain", "sun"):
        assert shown(alice.say(answer(asked, output), after=asked, tools=WEATHER))["results"] == [output]
    assert shown(alice.say([user("hi"), call, *answer(asked, "fog")]))["results"] == ["fog"]
    assert shown(alice.say("never mind", after=asked))["results"] == []


def test_a_client_cannot_take_over_the_name_of_a_tool(alice, model, looked):
    model.queue(Call("look"))
    assert shown(alice.say(tools=[{"type": "function", "name": "look"}]))["results"] == ["seen"]


def test_a_mixed_batch_gives_the_model_every_result(alice, model, ledger, looked):
    model.queue([Call("look"), Call("weather"), Call("pay", {"amount": 5})])
    asked = alice.say(tools=WEATHER)
    done = alice.say(decide(asked) + answer(asked, "rain"), after=asked, tools=WEATHER)

    assert sorted(shown(done)["results"]) == ["rain", "receipt 5", "seen"]
    assert sorted(shown(alice.say(after=done))["results"]) == ["rain", "receipt 5", "seen"]
    assert (looked, ledger.paid) == ([True], [5])


def test_a_held_tool_runs_once_the_client_has_answered_but_not_if_the_user_moves_on(alice, model, looked):
    model.queue([Call("look"), Call("weather")])
    asked = alice.say(tools=WEATHER)

    alice.say("never mind", after=asked)
    assert looked == []
    assert sorted(shown(alice.say(answer(asked, "rain"), after=asked))["results"]) == ["rain", "seen"]


def test_approvals_may_be_decided_one_at_a_time(alice, model, ledger, looked):
    model.queue([Call("look"), *(Call("pay", {"amount": amount}) for amount in (5, "wrong", 6, 7))])
    asked = alice.say(conversation="c")

    for index, approve in enumerate([True, True, False]):
        assert alice.say(decide(one_of(asked, index), approve), conversation="c")["status"] == "completed"
    assert (ledger.paid, looked, len(model.requests)) == ([5], [], 1)

    results = shown(alice.say(decide(one_of(asked, 3)), conversation="c"))["results"]
    assert len(results) == 5
    assert (ledger.paid, looked) == ([5, 7], [True])


def test_an_approval_beside_a_message_runs_and_the_message_is_heard(alice, ledger, looked):
    asked = alice.say("pay 5")
    done = alice.say([*decide(asked), user("thanks")], after=asked, tool_choice="none")

    assert shown(done) == {"heard": ["pay 5", "thanks"], "results": ["receipt 5"]}


def test_the_reason_for_a_denial_reaches_the_model(alice, looked):
    asked = alice.say("pay 5")
    assert "Too much" in shown(alice.say(decide(asked, False, reason="Too much"), after=asked))["results"][0]


def test_an_approval_for_a_tool_of_the_model_service_goes_back_to_it(alice, model):
    serve(agent(model, "responses"))
    remote = {"server_label": "docs", "name": "wipe", "arguments": "{}"}
    model.queue(
        Raw({"type": "mcp_approval_request", "id": "mcpr_theirs", **remote}),
        Raw({"type": "mcp_call", "id": "mcp_1", "output": "wiped", **remote}),
    )
    asked = alice.say()
    [result] = items(alice.say(decide(asked), after=asked), "mcp_call")

    sent = model.requests[-1].body["input"]
    assert [item["type"] for item in sent] == ["message", "mcp_approval_request", "mcp_approval_response"]
    assert (sent[-1]["approval_request_id"], sent[-1]["approve"]) == ("mcpr_theirs", True)
    assert result["approval_request_id"] == items(asked, "mcp_approval_request")[0]["id"]


def test_the_frameworks_approval_middleware_keeps_its_rules(alice, model, ledger):
    rules = ToolApprovalMiddleware(auto_approval_rules=[lambda call: call.parse_arguments()["amount"] < 10])
    serve(agent(model, pay=ledger.pay, middleware=[rules]))

    assert shown(alice.say("pay 5"))["results"] == ["receipt 5"]
    asked = alice.say("pay 50 70")
    assert shown(alice.say(decide(asked), after=asked))["results"] == ["receipt 50", "receipt 70"]
    assert sorted(ledger.paid) == [5, 50, 70]


class Notice(ContextProvider):
    async def before_run(self, *, context, **_):
        context.extend_messages(self, [Message("user", ["We close at six."])])


def test_a_result_follows_its_call_whatever_providers_add_or_compact(alice, model, ledger):
    collapsing = CompactionProvider(after_strategy=ToolResultCompactionStrategy(keep_last_tool_call_groups=0))
    providers = [collapsing, InMemoryHistoryProvider(skip_excluded=True), Notice("notice")]
    serve(agent(model, pay=ledger.pay, context_providers=providers))
    model.strict = True
    model.queue(Call("pay", {"amount": 5}))
    asked = alice.say()

    done = alice.say([*decide(asked), user("thanks")], after=asked)
    assert shown(done)["results"] == ["receipt 5"]
    assert (alice.say(after=done)["status"], model.faults) == ("completed", [])


def test_a_user_who_moves_on_from_a_pause_keeps_the_compacted_history(alice, model, ledger):
    window = CompactionProvider(after_strategy=SlidingWindowStrategy(keep_last_groups=2))
    serve(
        agent(model, pay=ledger.pay, context_providers=[window, InMemoryHistoryProvider(skip_excluded=True)])
    )
    for said in ("one", "two", "pay 5", "never mind"):
        alice.say(said, conversation="c")

    assert model.requests[-1].heard == ["two", "pay 5", "never mind"]


def test_a_functions_output_may_come_after_the_approval(alice, model, looked):
    model.queue([Call("weather"), Call("pay", {"amount": 5})])
    asked = alice.say(tools=WEATHER, conversation="c")
    alice.say(decide(asked), conversation="c")

    assert sorted(shown(alice.say(answer(asked, "rain"), conversation="c"))["results"]) == [
        "rain",
        "receipt 5",
    ]


def test_a_batch_that_the_first_release_left_open_resumes(alice, model, ledger, looked):
    held, call = (Content.from_function_call(name, name, arguments="{}", id=name) for name in ("look", "pay"))

    class FirstRelease(agenthost.Adapter):
        async def run(self, turn):
            batch = json.dumps({"held": [held.to_dict()], "reasoning": []})
            await turn.checkpoints.save_bytes("agent-framework.batch/1", batch.encode())
            turn.state["agent_framework.batch/1"] = True
            for amount in (5, 7):
                call.id = call.call_id = f"pay{amount}"
                ref = Content.from_function_approval_request(call.id, call).to_dict()
                yield agenthost.ApprovalRequest("pay", {"amount": amount}, ref=ref)

    today = registry.agents["subject"].adapter
    serve(FirstRelease())
    asked = alice.say("go", conversation="c")
    serve(today)
    alice.say(decide(one_of(asked, 0)), conversation="c")

    done = alice.say(decide(one_of(asked, 1)), conversation="c")
    assert shown(done) == {"heard": ["go"], "results": ["receipt 5", "receipt 7", "seen"]}
    assert model.requests[-1].entries[0] == ("user", "go")


def test_a_wrapped_agent_needs_its_approvals_together(alice, model, ledger):
    serve(Wrapper(agent(model, pay=ledger.pay)))
    asked = alice.say("pay 5 7")

    refusal = alice.refusal(decide(one_of(asked, 0)), previous_response_id=asked["id"])
    assert refusal == (400, "approvals_incomplete")
