"""The adapter's options, and the SDK's other ways to pause and to end a run."""

from dataclasses import dataclass
from unittest.mock import Mock

import pytest
from agents import (
    Agent,
    HostedMCPTool,
    RunConfig,
    RunContextWrapper,
    ShellTool,
    TracingProcessor,
    WebSearchTool,
    function_tool,
    set_trace_provider,
)
from agents.run_config import ModelInputData
from agents.tracing import get_trace_provider
from agents.tracing.provider import DefaultTraceProvider

import agenthost
from agenthost.adapters.openai_agents.adapter import CODEC
from tests.adapters.openai_agents.building import agent
from tests.behaviour.steps import decide, heard, pauses, shown, user
from tests.support import client
from tests.support.model_replies import Call, Raw


def serve(built, **options):
    agenthost.register("subject", built, default=True, **options)


def test_approvals_may_be_decided_one_at_a_time(alice, model, ledger):
    serve(agent(model, approved=[ledger.pay]))
    paused = alice.say("pay 5 7", conversation="c")
    five, seven = ({"output": [item]} for item in paused["output"])

    half = alice.say(decide(five), conversation="c")
    assert (ledger.paid, pauses(half), len(model.requests)) == ([5], [], 1)
    done = alice.say(decide(seven), conversation="c")

    assert shown(done)["results"] == ["receipt 5", "receipt 7"]
    assert [call["output"] for call in half["output"] + client.items(done, "mcp_call")] == shown(done)[
        "results"
    ]
    assert ledger.paid == [5, 7]


@dataclass
class Account:
    token: str


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("kind", [Account, lambda token: {"token": token, "client": object()}])
def test_each_turn_makes_its_own_context_and_none_is_stored(alice, model, kind, nested):
    seen = []

    def pay(wrapper: RunContextWrapper, amount: int) -> str:
        seen.append(wrapper.context)
        return "paid"

    async def context(turn):
        saved.append(await turn.checkpoints.latest_bytes(CODEC))
        made.append(kind(f"secret-{len(made)}"))
        return made[-1]

    made, saved, payer = [], [], agent(model, "payer", approved=[pay])
    serve(agent(model, tools=[payer.as_tool("payer", "Pays.")]) if nested else payer, context=context)
    if nested:
        model.queue(Call("payer", {"input": "pay 5"}))
    paused = alice.say("pay 5")
    alice.say(decide(paused), after=paused)

    assert seen == [made[1]]
    assert (b"pay 5" in saved[1], b"secret-0" in saved[1]) == (True, False)


def test_a_tool_that_ends_the_run_gives_the_reply(alice, model, ledger):
    serve(agent(model, approved=[ledger.pay], tool_use_behavior="stop_on_first_tool"))
    paused = alice.say("pay 5")

    done = alice.say([*decide(paused), user("and hurry")], after=paused)

    assert (client.text(done), ledger.paid) == ("receipt 5", [5])
    assert heard(alice.say("thanks", after=done)) == ["pay 5", "and hurry", "thanks"]


def test_a_tool_that_raises_after_its_approval_is_not_run_again(alice, model, ledger):
    @function_tool(needs_approval=True, failure_error_function=None)
    def pay(amount: int) -> str:
        ledger.pay(amount)
        raise OSError("The line went dead.")

    serve(agent(model, tools=[pay]))
    paused = alice.say("pay 5", conversation="c")

    assert alice.say(decide(paused), conversation="c")["status"] == "failed"
    assert shown(alice.say([], conversation="c"))["results"][0].startswith("Outcome unknown")
    assert ledger.paid == [5]


def test_the_model_services_own_mcp_approval_is_passed_on(alice, model):
    config = {"type": "mcp", "server_label": "crm", "server_url": model.url, "require_approval": "always"}
    call = {"server_label": "crm", "name": "erase", "arguments": '{"id": 1}'}
    serve(agent(model, tools=[HostedMCPTool(config)]))
    model.queue(
        Raw({"type": "mcp_approval_request", "id": "mcpr_1", **call}),
        [
            Raw(
                {"type": "mcp_call", "id": "mcp_1", "approval_request_id": "mcpr_1", "output": "gone", **call}
            ),
            "Ok.",
        ],
    )
    paused = alice.say()
    done = alice.say(decide(paused), after=paused)

    assert paused["output"][0].items() >= call.items()
    assert (
        model.requests[1].body["input"][-1].items()
        >= {"approval_request_id": "mcpr_1", "approve": True}.items()
    )
    [result] = client.items(done, "mcp_call")
    assert (result["output"], result["approval_request_id"]) == ("gone", paused["output"][0]["id"])


def test_max_turns_ends_a_loop(alice, model):
    def again() -> str:
        return "again"

    serve(agent(model, tools=[again]), max_turns=3)
    model.script = lambda request: Call("again")

    assert (alice.say()["status"], len(model.requests)) == ("failed", 3)


def test_the_authors_run_config_applies(alice, model):
    def stamped(data):
        return ModelInputData(data.model_data.input, "Stamped.")

    config = RunConfig(call_model_input_filter=stamped, model_settings={"temperature": 0.25})
    serve(agent(model), run_config=config)
    alice.say()

    [request] = model.requests
    assert (request.instructions, request.body["temperature"], request.body["store"]) == (
        "Stamped.",
        0.25,
        False,
    )


@pytest.fixture
def traces():
    """Tracing switched on, with a recorder in place of the exporter."""
    recorder, provider, before = Mock(TracingProcessor), DefaultTraceProvider(), get_trace_provider()
    provider.register_processor(recorder)
    provider.set_disabled(False)
    set_trace_provider(provider)
    yield recorder
    set_trace_provider(before)


@pytest.mark.parametrize("options", [{}, {"run_config": RunConfig(workflow_name="mine")}, {"tracing": True}])
def test_nothing_is_traced_unless_the_author_asks(alice, model, traces, options):
    serve(agent(model, tools=[agent(model, "inner").as_tool("inner", "Helps.")]), **options)
    model.queue(Call("inner", {"input": "hi"}))

    assert alice.say()["status"] == "completed"
    assert bool(traces.method_calls) == ("tracing" in options)


def test_another_of_the_sdks_objects_is_refused():
    with pytest.raises(agenthost.RegistrationError, match="a RunConfig is no agent"):
        serve(RunConfig())


def test_a_refusal_is_an_incomplete_turn(alice, model):
    serve(agent(model))
    refusal = [{"type": "refusal", "refusal": "I cannot."}]
    model.queue(
        Raw({"type": "message", "id": "m1", "role": "assistant", "status": "completed", "content": refusal})
    )

    refused = alice.say("one")

    assert (refused["status"], refused["incomplete_details"]) == ("incomplete", {"reason": "content_filter"})
    assert heard(alice.say("two", after=refused)) == ["one", "two"]


def test_a_message_that_arrives_whole_is_shown(alice, model):
    serve(agent(model))
    content = [{"type": "output_text", "text": "Whole.", "annotations": []}]
    model.queue(
        Raw({"type": "message", "id": "m1", "role": "assistant", "status": "completed", "content": content})
    )

    assert client.text(alice.say()) == "Whole."


def test_the_request_counts_for_more_than_the_run_config(alice, model, ledger):
    config = RunConfig(model_settings={"max_tokens": 500, "tool_choice": "pay", "top_p": 0.5})
    serve(agent(model, approved=[ledger.pay]), run_config=config)
    alice.say(max_output_tokens=20, tool_choice="none")

    assert (
        model.requests[0].body.items()
        >= {"max_output_tokens": 20, "tool_choice": "none", "top_p": 0.5}.items()
    )


def test_a_request_does_not_carry_the_default_models_settings_to_another(alice, model):
    serve(Agent("main"), run_config=RunConfig(model=agent(model).model))
    alice.say(temperature=0)

    assert model.requests[0].body.keys() & {"temperature", "reasoning", "text"} == {"temperature"}


def test_a_hosted_tool_is_limited_or_withheld(alice, model):
    serve(agent(model, tools=[WebSearchTool()]))
    alice.say(max_tool_calls=2)
    locate = [{"type": "function", "name": "locate"}]
    alice.say(tool_choice={"type": "allowed_tools", "tools": locate}, tools=locate)

    assert (model.requests[0].body["max_tool_calls"], model.requests[1].tools) == (2, ["locate"])


def test_a_shell_call_that_the_request_forbids_does_not_run(alice, model):
    ran = []
    serve(agent(model, tools=[ShellTool(executor=lambda request: ran.append(request) or "ok")]))
    call = {"type": "shell_call", "status": "completed", "action": {"commands": ["date"]}}
    model.queue([Raw(call | {"id": f"sh_{number}", "call_id": f"c{number}"}) for number in (1, 2)], "Done.")

    assert (client.text(alice.say(max_tool_calls=1)), len(ran)) == ("Done.", 1)


def test_what_chat_completions_cannot_take_fails_the_turn_by_name(alice, model):
    part = {"type": "input_file", "file_url": "https://files.example/a.pdf"}
    serve(agent(model, chat=True))

    assert (part["type"] in alice.say([user([part])])["error"]["message"], model.requests) == (True, [])


def test_the_models_commentary_stays_commentary(alice, model):
    serve(agent(model))
    message = {"type": "message", "role": "assistant", "status": "completed"}
    model.queue(
        [
            Raw(
                message
                | {
                    "id": phase,
                    "phase": phase,
                    "content": [{"type": "output_text", "text": phase, "annotations": []}],
                }
            )
            for phase in ("commentary", "final_answer")
        ]
    )

    assert [item.get("phase") for item in alice.say()["output"]] == ["commentary", None]
