"""Each kind of content, each way of pausing, and each way in which a run ends."""

import pytest
from agent_framework import Agent
from pydantic import BaseModel

from tests.adapters.agent_framework.building import Wrapper
from tests.differential import mishaps
from tests.differential.agent_framework.agents import APIS, PICTURE, THINKING, agent, built, client, tools
from tests.differential.agent_framework.direct import Direct
from tests.differential.comparing import compare
from tests.differential.scenario import Answer, Decide, Say, Scenario
from tests.support.model_replies import Call, Cite, CutShort, Fail, Filtered, Refuse, Think, signature

pytestmark = pytest.mark.sqlite_only

LOCATE = {"tools": [mishaps.CLIENT_TOOL]}
ONE_BY_ONE = {"unmatched": "A client's copy of a reply does not say which of its calls were made together."}


class Verdict(BaseModel):
    fine: bool


def last(record):
    return record.requests[-1][-1]


def expect(*facts):
    assert all(facts), facts


def signed_reasoning(api, **settings):
    return Scenario(
        built(api, **settings),
        [
            Say("Pay.", [Think("It is due.", signed=True), Call("pay", {"amount": 5})]),
            Decide(True, [Think("Done.", signed=True), "Paid."]),
            Say("Thanks.", "Welcome."),
        ],
        lambda record: expect(
            [(one.text, one.rest) for one in last(record).conversation() if one.role == "reasoning"]
            == [(text, signature(text)) for text in ("It is due.", "Done.")]
        ),
    )


def tools_image(api):
    return Scenario(
        built(api),
        [Say("Draw.", Call("draw"), "There."), Say("What colour?", "Blue.")],
        lambda record: expect(
            [one.rest for one in last(record).conversation() if one.role == "tool"]
            == [(PICTURE.partition(",")[2],)]
        ),
    )


def citation(api):
    return Scenario(
        built(api),
        [Say("Tides?", ["The moon.", Cite("https://example.com/moon", "Moon")]), Say("Sure?", "Yes.")],
        lambda record: expect(record.got[0].sources == ["https://example.com/moon"]),
    )


def smaller_budget(stage):
    limited = client(stage, function_invocation_configuration={"max_iterations": 1})
    return Agent(limited, tools=tools(stage))


SCENARIOS = {
    "signed reasoning, on Responses": signed_reasoning("responses"),
    "signed reasoning, on Anthropic": signed_reasoning("anthropic", default_options=THINKING),
    "a tool's image, on Responses": tools_image("responses"),
    "a tool's image, on Anthropic": tools_image("anthropic"),
    "a citation, on Responses": citation("responses"),
    "a citation, on Anthropic": citation("anthropic"),
    "an image, a file and a sound": Scenario(
        built(),
        [
            Say(
                [
                    {"type": "input_text", "text": "These."},
                    {"type": "input_image", "image_url": PICTURE},
                    {"type": "input_file", "file_data": "data:application/pdf;base64,JVBERg=="},
                    {"type": "input_audio", "input_audio": {"data": "UklGRg==", "format": "wav"}},
                ],
                "Seen.",
            ),
            Say("Again.", "Yes."),
        ],
        lambda record: expect(sum(len(one.rest) for one in last(record).conversation()) == 3),
    ),
    "a batch with an approval, a denial and a held call": Scenario(
        built("anthropic"),
        [
            Say(
                "Go.",
                ["Now.", Call("pay", {"amount": 1}), Call("look", {"page": 2}), Call("pay", {"amount": 3})],
            ),
            Decide([False, True], "One paid."),
            Say("Good.", "Yes."),
        ],
        lambda record: expect(
            record.ran == [[], [("look", 2), ("pay", 3)], []], len(last(record).results) == 3
        ),
        differs=ONE_BY_ONE,
    ),
    "a denial, and then a second pause": Scenario(
        built(),
        [
            Say("Pay.", Call("pay", {"amount": 9})),
            Decide(False, Call("pay", {"amount": 4})),
            Decide(True, "Paid less."),
            Say("Good.", "Yes."),
        ],
        lambda record: expect("rejected" in last(record).results[0], last(record).results[1] == "receipt 4"),
    ),
    "a function of the client, after reasoning": Scenario(
        built("responses"),
        [
            Say("Where?", [Think("Ask.", signed=True), Call("locate")], **LOCATE),
            Answer("Oslo", "In Oslo.", **LOCATE),
            Say("Good.", "Yes."),
        ],
        lambda record: expect(last(record).results == ["Oslo"], record.got[0].questions == 1),
    ),
    "instructions for one turn": Scenario(
        built("anthropic"),
        [Say("One.", "1"), Say("Two.", "2", instructions="Use French."), Say("Three.", "3")],
        lambda record: expect(
            [its[0].instructions for its in record.requests][1:] == ["Be brief.\nUse French.", "Be brief."]
        ),
    ),
    "structured output": Scenario(
        built(default_options={"response_format": Verdict}),
        [Say("Well?", '{"fine": true}'), Say("Now?", '{"fine": false}')],
        lambda record: expect(last(record).body["response_format"]["json_schema"]["name"] == "Verdict"),
    ),
    "replies that are cut, filtered, refused and failed": Scenario(
        built(),
        [
            Say("One.", ["Half", CutShort()]),
            Say("Two.", ["So", Filtered()]),
            Say("Three.", Refuse("No.")),
            Say("Four.", Fail()),
            Say("Five.", "Yes."),
        ],
        lambda record: expect(
            [got.status for got in record.got]
            == ["incomplete", "incomplete", "completed", "failed", "completed"],
            "Four." not in last(record).heard,
        ),
    ),
    "broken arguments, an unknown tool and a failing one": Scenario(
        built(),
        [
            Say("Go.", [Call("look", '{"page": '), Call("vanish"), Call("look", {"page": -1})], "Sorry."),
            Say("Why?", "Errors."),
        ],
        lambda record: expect([result[:6] for result in last(record).results] == ["Error:"] * 3),
        differs=ONE_BY_ONE,
    ),
    "the limit on model calls": Scenario(
        smaller_budget,
        [Say("Go.", Call("look", {"page": 1}), Call("look", {"page": 2})), Say("And?", "No more.")],
        lambda record: expect(record.ran[0] == [("look", 1)], "limit" in record.got[0].text),
    ),
    "a wrapper around a reasoning agent": Scenario(
        lambda stage: Wrapper(agent(stage, "anthropic", default_options=THINKING)),
        signed_reasoning("anthropic").steps,
        signed_reasoning("anthropic").check,
    ),
}


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_hosted_agent_behaves_as_in_a_direct_run(api, name):
    compare(api, SCENARIOS[name], Direct)


@pytest.mark.parametrize("service", APIS)
def test_requests_stay_well_formed_through_mishaps(api, service):
    mishaps.survive(api, built(service), seed=APIS.index(service), turns=20)
