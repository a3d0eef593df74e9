"""A hosted Pydantic AI agent does what it does in a direct run."""

import json
from dataclasses import replace
from functools import partial

import pytest
from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    BinaryContent,
    CallDeferred,
    DeferredToolRequests,
    ModelRetry,
    NativeOutput,
    RunContext,
    TextOutput,
    ToolReturn,
    UsageLimits,
)
from pydantic_ai.capabilities import Hooks, ModelFallback, ProcessHistory
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models.fallback import FallbackModel

from tests.adapters.transcribed.checks import ends, last_shown, says
from tests.differential import mishaps
from tests.differential.comparing import compare
from tests.differential.pydantic_ai.direct import APIS, Direct, agent_for, model_for
from tests.differential.scenario import Answer, Decide, Say, Scenario
from tests.support.model_replies import Call, Cite, CutShort, Fail, Filtered, Think, signature
from tests.support.turn_files import cited_urls

pytestmark = pytest.mark.sqlite_only
PNG, PDF, WAV = "iVBORw0KGgo=", "JVBERi0xLjQ=", "UklGRg=="
SOURCES = ["https://tides.example/a", "https://tides.example/b"]
HIDDEN = {"unmatched": "An unmatched history holds only what the client saw."}
THINKING = {"anthropic_thinking": {"type": "enabled", "budget_tokens": 1024}}
AGAIN = Say("And now?", "Done.")
SCENARIOS = {}


def scenario(make):
    SCENARIOS[make.__name__] = make
    return make


class Forecast(BaseModel):
    degrees: int


@scenario
def prompts_and_instructions():
    def build(stage):
        agent = agent_for(
            stage, "anthropic", system_prompt="Be kind.", instructions="Be brief.", deps_type=str
        )
        agent.instructions(lambda ctx: f"Serve {ctx.deps}.")
        return agent

    steps = [
        Say("Hi", Call("look", {"page": 1}), "Hello."),
        Say("More", "Yes.", instructions="Rhyme."),
        AGAIN,
    ]
    return Scenario(build, steps, last_shown("Be kind.", "Serve Ann.", never="Rhyme."), {"deps": "Ann"})


@scenario
def instructions_for_one_turn_of_an_agent_that_has_none():
    steps = [Say("Hi", "Hello.", instructions="Rhyme."), AGAIN]
    return Scenario(partial(agent_for, api="chat"), steps, last_shown("Hello.", never="Rhyme."))


@scenario
def an_output_function_beside_text():
    def build(stage):
        def sign_off(name: str) -> str:
            stage.ran.append(name)
            return "Goodbye"

        return agent_for(stage, output_type=[str, sign_off, DeferredToolRequests])

    steps = [Say("Bye", Call("final_result", {"name": "Ann"})), AGAIN]
    return Scenario(build, steps, says("Goodbye", "Done."), differs=HIDDEN)


@scenario
def an_output_function_that_hands_over_to_another_agent():
    def build(stage):
        async def ask_expert(ctx: RunContext, question: str) -> str:
            return (await Agent(model_for(stage, "chat")).run(question, usage=ctx.usage)).output

        return agent_for(stage, "chat", output_type=[ask_expert, str, DeferredToolRequests])

    return Scenario(
        build, [Say("Why?", Call("final_result", {"question": "Why?"}), "The moon.")], says("The moon.")
    )


@scenario
def a_function_of_the_text():
    def shout(text: str) -> str:
        return text.upper()

    build = partial(agent_for, output_type=[TextOutput(shout), DeferredToolRequests])
    return Scenario(build, [Say("Hi", "Hello."), AGAIN], says("HELLO.", "DONE."), differs=HIDDEN)


@scenario
def structured_output_that_is_first_malformed():
    build = partial(agent_for, api="anthropic", output_type=[Forecast, DeferredToolRequests])
    steps = [
        Say("Oslo?", Call("final_result", {"degrees": "warm"}), Call("final_result", {"degrees": 21})),
        Say("Rome?", Call("final_result", {"degrees": 30})),
    ]
    return Scenario(build, steps, says('{"degrees":21}', '{"degrees":30}'), differs=HIDDEN)


@scenario
def native_output_that_is_cut_off():
    build = partial(agent_for, output_type=[NativeOutput(Forecast), DeferredToolRequests])

    def check(record):
        assert [(got.status, got.text) for got in record.got] == [
            ("completed", '{"degrees":2}'),
            ("incomplete", ""),
        ]

    return Scenario(build, [Say("Oslo?", '{"degrees":2}'), Say("Rome?", ['{"degr', CutShort()])], check)


@scenario
def a_validator_that_asks_again():
    def build(stage):
        agent = agent_for(stage)

        @agent.output_validator
        def polite(text):
            if text == "Go away.":
                raise ModelRetry("Be polite.")
            return text

        return agent

    steps = [Say("Hi", "Go away.", ["Welcome.", Cite(SOURCES[0], "A")]), AGAIN]
    return Scenario(build, steps, says("Welcome.", "Done."), differs=HIDDEN)


@scenario
def hooks_that_redact_results_and_replies():
    async def result(ctx, *, call, tool_def, args, result):
        return result.replace("5", "#")

    async def reply(ctx, *, request_context, response):
        parts = [TextPart("[gone]") if isinstance(part, TextPart) else part for part in response.parts]
        return replace(response, parts=parts)

    def build(stage):
        return agent_for(
            stage, capabilities=[lambda ctx: Hooks(after_tool_execute=result, after_model_request=reply)]
        )

    steps = [Say("Pay", Call("pay", {"amount": 5})), Decide(True, "Secret."), AGAIN]
    return Scenario(build, steps, last_shown("Paid #.", "[gone]", never="Secret."))


@scenario
def a_node_hook_that_replaces_the_result():
    async def ending(ctx, *, node, result):
        if not Agent.is_end_node(result):
            return result
        return replace(result, data=replace(result.data, output="Checked."))

    build = partial(agent_for, capabilities=[Hooks(after_node_run=ending)])
    return Scenario(build, [Say("Hi", ["Un", Think("Hm."), "checked."])], says("Checked."))


@scenario
def a_history_processor():
    build = partial(agent_for, api="chat", capabilities=[ProcessHistory(lambda messages: messages[-3:])])
    return Scenario(
        build, [Say("First", "A."), Say("Second", "B."), AGAIN], last_shown("Second", never="First")
    )


def is_poor(response: ModelResponse) -> bool:
    return response.text == "Poor."


@scenario
def a_fallback_model_that_judges_replies():
    def build(stage):
        return Agent(
            FallbackModel(model_for(stage, "chat"), model_for(stage, "chat", "n"), fallback_on=is_poor)
        )

    return Scenario(build, [Say("Hi", "Poor.", "Good."), AGAIN], says("Good.", "Done."))


@scenario
def a_fallback_capability_that_judges_replies():
    def build(stage):
        return agent_for(stage, capabilities=[ModelFallback(model_for(stage, "chat"), fallback_on=is_poor)])

    return Scenario(build, [Say("Hi", "Poor.", "Good."), AGAIN], says("Good.", "Done."))


@scenario
def signed_reasoning_across_an_approval():
    steps = [Say("Pay", [Think("Hm."), Call("pay", {"amount": 5})]), Decide(True, "Paid."), AGAIN]
    build = partial(agent_for, api="anthropic", model_settings=THINKING)

    def check(record):
        assert record.ran == [[], [("pay", 5)], []]
        last_shown(signature("Hm."))(record)

    return Scenario(build, steps, check)


@scenario
def one_approval_one_denial_and_a_plain_tool():
    calls = [Call("pay", {"amount": 5}), Call("look", {"page": 1}), Call("pay", {"amount": 7})]

    def check(record):
        assert record.ran == [[("look", 1)], [("pay", 7)], []]

    steps = [Say("Pay", calls), Decide([False, True], "Half."), AGAIN]
    return Scenario(
        partial(agent_for, api="chat"), steps, check, differs={"unmatched": "Items do not group calls."}
    )


@scenario
def a_deferred_call_after_thinking():
    def locate() -> str:
        raise CallDeferred

    build = partial(agent_for, api="anthropic", tools=[locate], model_settings=THINKING)
    steps = [Say("Where?", [Think("Hm."), Call("locate")]), Answer("Oslo", "In Oslo.")]
    return Scenario(
        build, steps, says("", "In Oslo."), differs={"unmatched": "Thinking is off for one request."}
    )


@scenario
def images_files_and_audio_from_the_user():
    parts = [
        {"type": "input_text", "text": "Look"},
        {"type": "input_image", "image_url": f"data:image/png;base64,{PNG}"},
        {"type": "input_file", "filename": "a.pdf", "file_data": f"data:application/pdf;base64,{PDF}"},
        {"type": "input_audio", "input_audio": {"data": WAV, "format": "wav"}},
    ]
    build = partial(agent_for, api="chat", name="gpt-audio-1.5")
    return Scenario(build, [Say(parts, "Seen."), AGAIN], last_shown(PNG, PDF, WAV))


@scenario
def an_image_and_a_file_from_a_tool():
    def draw() -> list:
        uris = (f"data:image/png;base64,{PNG}", f"data:application/pdf;base64,{PDF}")
        return ["A chart.", *map(BinaryContent.from_data_uri, uris)]

    def check(record):
        last_shown(PNG, PDF)(record)
        for response in record.responses[:1]:
            assert [part["type"] for part in response["output"][0]["attachments"]] == [
                "input_image",
                "input_file",
            ]

    return Scenario(partial(agent_for, tools=[draw]), [Say("Draw", Call("draw"), "Drawn."), AGAIN], check)


@scenario
def a_tools_extra_content():
    def click() -> ToolReturn:
        shot = BinaryContent.from_data_uri(f"data:image/png;base64,{PNG}")
        return ToolReturn("Clicked.", content=["After:", shot], metadata={"key": "private"})

    def check(record):
        last_shown(PNG, "After:")(record)
        for response in record.responses[:1]:
            assert (PNG in str(cited_urls(response)), "private" in json.dumps(response)) == (True, False)

    build = partial(agent_for, api="chat", tools=[click])
    return Scenario(build, [Say("Click", Call("click"), "Ok."), AGAIN], check, differs=HIDDEN)


def citations(api):
    def check(record):
        assert record.got[0].sources == SOURCES
        for response in record.responses[:1]:
            notes = response["output"][0]["content"][0]["annotations"]
            assert [note["end_index"] for note in notes] == [len("High."), len("High. Low.")]

    reply = ["High.", Cite(SOURCES[0], "A"), " Low.", Cite(SOURCES[1], "B")]
    return Scenario(partial(agent_for, api=api), [Say("Tides?", reply), AGAIN], check)


SCENARIOS |= {f"citations_on_{api}": partial(citations, api) for api in APIS}


@scenario
def replies_that_are_cut_off_or_filtered():
    steps = [
        Say("Tell", [Think("Hm.", signed=True), "Once", CutShort()]),
        Say("On", ["Upon", Filtered()]),
        AGAIN,
    ]

    def check(record):
        assert [got.status for got in record.got] == ["incomplete", "incomplete", "completed"]
        last_shown(signature("Hm."), "Once", "Upon")(record)

    return Scenario(agent_for, steps, check)


@scenario
def garbled_calls_and_silence():
    steps = [Say("Go", Call("look", '{"page": '), Call("missing"), [], "Sorry."), AGAIN]
    return Scenario(partial(agent_for, api="chat", retries=3), steps, says("Sorry.", "Done."), differs=HIDDEN)


@scenario
def a_failure_and_a_usage_limit():
    looks = [Call("look", {"page": page}) for page in (1, 2)]

    check = ends("failed", "failed", "completed")
    options = {"usage_limits": UsageLimits(request_limit=2)}
    return Scenario(agent_for, [Say("Hi", Fail()), Say("Loop", *looks), AGAIN], check, options)


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_hosted_agent_does_what_it_does_directly(api, name):
    compare(api, SCENARIOS[name](), Direct)


@pytest.mark.parametrize("kind", APIS)
def test_every_request_is_well_formed_after_any_mishaps(api, kind):
    mishaps.survive(
        api, partial(agent_for, api=kind, system_prompt="Be kind.", instructions="Be brief."), seed=1
    )
