"""A hosted agent of the Agents SDK does what it does in a direct run."""

from functools import partial

import pytest
from agents import (
    AgentHooks,
    GuardrailFunctionOutput,
    ModelSettings,
    RunConfig,
    RunContextWrapper,
    SessionSettings,
    ToolGuardrailFunctionOutput,
    ToolOutputFileContent,
    ToolOutputImage,
    ToolOutputText,
    function_tool,
    handoff,
    input_guardrail,
    output_guardrail,
    tool_output_guardrail,
)
from agents.extensions.handoff_filters import remove_all_tools
from agents.run_config import ModelInputData
from pydantic import BaseModel

from tests.adapters.transcribed.checks import ends, last_shown, says
from tests.differential import mishaps
from tests.differential.comparing import compare
from tests.differential.openai_agents.direct import APIS, ByInputList, Direct, agent_for
from tests.differential.scenario import Decide, Say, Scenario
from tests.support.model_replies import Call, Cite, Fail, Refuse, Think, signature

pytestmark = pytest.mark.sqlite_only
PNG, PDF = "data:image/png;base64,iVBORw0KGgo=", "data:application/pdf;base64,JVBERi0xLjQ="
SOURCES = ["https://tides.example/a", "https://tides.example/b"]
HIDDEN = {"unmatched": "An unmatched history holds only what the client saw."}
FROM_THE_START = {"unmatched": "An unmatched history starts with the registered agent."}
AGAIN = Say("And now?", "Done.")
SCENARIOS = {}


def scenario(make, runner=Direct):
    SCENARIOS[make.__name__] = make, runner
    return make


class Forecast(BaseModel):
    degrees: int


@scenario
def hooks_and_instructions_from_the_context():
    def build(stage):
        class Noting(AgentHooks):
            async def on_tool_end(self, context, its_agent, tool, result):
                stage.ran.append((its_agent is agent, result))

        agent = agent_for(stage, "chat", hooks=Noting(), instructions=lambda run, _: f"Serve {run.context}.")
        return agent

    def check(record):
        assert record.ran[0] == [("look", 1), (True, "Page 1.")]
        last_shown("Serve Ann.")(record)

    return Scenario(build, [Say("Hi", Call("look", {"page": 1}), "Hello."), AGAIN], check, {"context": "Ann"})


@scenario
def a_handoff_with_input_and_then_an_approval():
    def build(stage):
        def noted(context: RunContextWrapper, given: Forecast):
            stage.ran.append(given.degrees)

        return agent_for(
            stage, handoffs=[handoff(agent_for(stage, name="billing"), on_handoff=noted, input_type=Forecast)]
        )

    steps = [
        Say("Bill", Call("transfer_to_billing", {"degrees": 3}), Call("pay", {"amount": 5})),
        Decide(True, "Paid."),
        AGAIN,
    ]
    return Scenario(build, steps, last_shown("Be billing.", "Paid 5."), differs=FROM_THE_START)


@partial(scenario, runner=ByInputList)
def a_handoff_with_a_filter():
    def build(stage):
        return agent_for(
            stage, handoffs=[handoff(agent_for(stage, name="billing"), input_filter=remove_all_tools)]
        )

    steps = [
        Say("Look", Call("look", {"page": 1}), "Seen."),
        Say("Bill", Call("transfer_to_billing"), "Here."),
        AGAIN,
    ]
    return Scenario(build, steps, last_shown("Seen.", never="Page 1."), differs=FROM_THE_START)


@partial(scenario, runner=ByInputList)
def a_handoff_that_nests_the_history():
    def build(stage):
        return agent_for(stage, "chat", handoffs=[agent_for(stage, "chat", name="billing")])

    steps = [Say("Hi", "Hello."), Say("Bill", Call("transfer_to_billing"), "Here."), AGAIN]
    options = {"run_config": RunConfig(nest_handoff_history=True)}
    return Scenario(build, steps, last_shown("CONVERSATION HISTORY"), options, FROM_THE_START)


@scenario
def an_agent_as_a_tool_that_needs_approval():
    def build(stage):
        return agent_for(stage, tools=[agent_for(stage, name="clerk").as_tool("clerk", "Pays.")])

    steps = [
        Say("Pay", Call("clerk", {"input": "Pay 5"}), Call("pay", {"amount": 5})),
        Decide(True, "Settled.", "Paid."),
        AGAIN,
    ]
    return Scenario(
        build,
        steps,
        last_shown("Settled.", never="Paid 5."),
        differs={"unmatched": "It holds the inner call."},
    )


@scenario
def signed_reasoning_one_approval_and_one_denial():
    reply = [Think("Hm.", signed=True), Call("pay", {"amount": 5}), Call("pay", {"amount": 7})]

    def check(record):
        assert record.ran == [[], [("pay", 7)], []]
        last_shown(signature("Hm."))(record)

    steps = [Say("Pay", reply), Decide([False, True], "Half."), AGAIN]
    return Scenario(agent_for, steps, check, differs={"unmatched": "Items do not group calls."})


@scenario
def guardrails_on_input_and_output():
    @input_guardrail(run_in_parallel=False)
    def polite(context, agent, given):
        return GuardrailFunctionOutput(None, given[-1]["content"] == "Rude")

    @output_guardrail
    def discreet(context, agent, output):
        return GuardrailFunctionOutput(None, "Secret" in output)

    def check(record):
        assert (record.got[0].sources, record.got[1].status) == (SOURCES[:1], "failed")

    build = partial(agent_for, input_guardrails=[polite], output_guardrails=[discreet])
    return Scenario(build, [Say("Hi", ["High.", Cite(SOURCES[0], "A")]), Say("Tell", "Secret.")], check)


@scenario
def a_guardrail_that_replaces_an_approved_tools_result():
    @tool_output_guardrail
    def redact(data):
        return ToolGuardrailFunctionOutput.reject_content("[gone]")

    @function_tool(needs_approval=True, tool_output_guardrails=[redact])
    def address() -> str:
        return "a@b.example"

    def check(record):
        last_shown("[gone]", never="a@b")(record)
        assert "a@b" not in str(record.responses)

    steps = [Say("Who?", Call("address")), Decide(True, "Hidden."), AGAIN]
    return Scenario(partial(agent_for, tools=[address]), steps, check)


@scenario
def a_filter_of_the_models_input():
    config = RunConfig(
        call_model_input_filter=lambda data: ModelInputData(data.model_data.input[-3:], "Short.")
    )
    steps = [Say("First", "A."), Say("Second", "B."), AGAIN]
    return Scenario(agent_for, steps, last_shown("Second", never="First"), {"run_config": config})


@scenario
def a_callback_that_merges_and_redacts_the_sessions_input():
    def merge(history, new):
        return history[-2:] + [item | {"content": item["content"].replace("a@b", "#")} for item in new]

    steps = [Say("First", "A."), Say("I am a@b", "B."), AGAIN]
    options = {"run_config": RunConfig(session_input_callback=merge)}
    return Scenario(
        agent_for, steps, last_shown("I am #", never="First"), options, {"unmatched": "All of it is new."}
    )


@scenario
def a_limit_on_the_sessions_items():
    steps = [Say("First", Call("look", {"page": 1}), "Seen."), AGAIN]
    options = {"run_config": RunConfig(session_settings=SessionSettings(limit=2))}
    return Scenario(
        agent_for, steps, last_shown("Seen.", never="First"), options, {"unmatched": "All of it is new."}
    )


@scenario
def structured_output_and_then_a_malformed_one():
    steps = [Say("Oslo?", '{"degrees": 21}'), Say("Rome?", '{"degrees": "warm"}')]
    return Scenario(partial(agent_for, api="chat", output_type=Forecast), steps, says('{"degrees": 21}', ""))


@scenario
def a_forced_tool_that_ends_the_run():
    settings = ModelSettings(tool_choice="look")
    build = partial(agent_for, tool_use_behavior="stop_on_first_tool", model_settings=settings)
    steps = [Say("One", Call("look", {"page": 1})), Say("Two", Call("look", {"page": 2}))]
    return Scenario(
        build,
        steps,
        says("Page 1.", "Page 2."),
        differs={"unmatched": "It holds the result as a message too."},
    )


@scenario
def images_files_and_audio_from_the_user():
    parts = [
        {"type": "input_text", "text": "Look"},
        {"type": "input_image", "image_url": PNG},
        {"type": "input_file", "filename": "a.pdf", "file_data": PDF},
        {"type": "input_audio", "input_audio": {"data": "UklGRg==", "format": "wav"}},
    ]
    return Scenario(
        partial(agent_for, api="chat"), [Say(parts, "Seen."), AGAIN], last_shown(PNG, PDF, "UklGRg==")
    )


@scenario
def images_and_files_from_tools():
    def draw() -> list:
        return [
            ToolOutputText(text="A chart."),
            ToolOutputImage(image_url=PNG),
            ToolOutputFileContent(file_data=PDF, filename="a.pdf"),
        ]

    def check(record):
        last_shown(PNG, PDF)(record)
        for call in [response["output"][0] for response in record.responses[:2]]:
            assert (call["output"], [part["type"] for part in call["attachments"]]) == (
                "A chart.",
                ["input_image", "input_file"],
            )

    tools = [function_tool(draw), function_tool(draw, name_override="paint", needs_approval=True)]
    steps = [Say("Draw", Call("draw"), Call("paint")), Decide(True, "Drawn."), AGAIN]
    return Scenario(partial(agent_for, tools=tools), steps, check)


def citations(api):
    def check(record):
        assert record.got[0].sources == SOURCES
        for response in record.responses[:1]:
            notes = response["output"][0]["content"][0]["annotations"]
            assert [note["end_index"] for note in notes] == [len("High."), len("High. Low.")]

    reply = ["High.", Cite(SOURCES[0], "A"), " Low.", Cite(SOURCES[1], "B")]
    return Scenario(partial(agent_for, api=api), [Say("Tides?", reply), AGAIN], check)


SCENARIOS |= {f"citations_on_{api}": (partial(citations, api), Direct) for api in APIS}


@scenario
def garbled_arguments_and_a_tool_that_raises():
    @function_tool
    def crash() -> str:
        raise OSError("The line went dead.")

    steps = [Say("Go", Call("look", '{"page": '), Call("crash"), "Sorry."), AGAIN]
    return Scenario(
        partial(agent_for, api="chat", tools=[crash]), steps, says("Sorry.", "Done."), differs=HIDDEN
    )


@scenario
def silence_and_a_refusal():
    steps = [Say("Hi", []), Say("Steal", Refuse("No."))]
    return Scenario(agent_for, steps, ends("completed", "incomplete"))


@partial(scenario, runner=ByInputList)
def a_failure_an_unknown_tool_and_too_many_turns():
    looks = [Call("look", {"page": page}) for page in (1, 2)]
    steps = [Say("Hi", Fail()), Say("Go", Call("missing")), Say("Loop", *looks), AGAIN]
    return Scenario(agent_for, steps, ends("failed", "failed", "failed", "completed"), {"max_turns": 2})


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_hosted_agent_does_what_it_does_directly(api, name):
    make, runner = SCENARIOS[name]
    compare(api, make(), runner)


@pytest.mark.parametrize("kind", APIS)
def test_every_request_is_well_formed_after_any_mishaps(api, kind):
    mishaps.survive(api, partial(agent_for, api=kind), seed=1)
