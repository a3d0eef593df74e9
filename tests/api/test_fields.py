"""What a request holds is applied, refused by name, or left out of the echo."""

import json

import pytest

import agenthost
from agenthost.adapters import Unsupported
from tests.support.client import answer, items, text

pytestmark = pytest.mark.sqlite_only
AUDIO = {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}


def function(name):
    return {"type": "function", "name": name, "parameters": {"type": "object"}}


def namespace(name, *names):
    return {"type": "namespace", "name": name, "description": "", "tools": list(map(function, names))}


class Bare(agenthost.Adapter):
    async def run(self, turn):
        if turn.text == "sing":
            raise Unsupported("input", "holds a song")
        yield json.dumps(turn.options)


def test_functions_inside_namespaces_are_offered_and_called_by_their_own_names(alice):
    def agent(turn):
        yield from (agenthost.FunctionCall(tool["name"], {}) for tool in turn.tools)

    agenthost.register("a", agent, default=True)
    tools = [function("find"), namespace("crm", "find", "add"), namespace("my wiki", "find")]

    response = alice.sdk.responses.create(input="hi", tools=tools)

    called = [(call.namespace, call.name) for call in response.output]
    assert called == [(None, "find"), ("crm", "find"), ("crm", "add"), ("my wiki", "find")]
    assert [tool.name for tool in response.tools] == ["find", "crm", "my wiki"]
    assert alice.say(answer(response.to_dict(), "ok"), after=response.to_dict())["status"] == "completed"


def test_audio_reaches_the_agent(alice):
    agenthost.register("a", lambda turn: json.dumps(turn.input[0]["content"]), default=True)

    assert json.loads(text(alice.say([{"role": "user", "content": [AUDIO]}]))) == [AUDIO]


@pytest.mark.parametrize(
    "field",
    [
        {"prompt": {"id": "pmpt_1"}},
        {"tool_choice": {"type": "web_search"}},
        {"tool_choice": {"type": "allowed_tools", "mode": "required", "tools": [{"type": "web_search"}]}},
    ],
)
def test_a_constraint_that_no_agent_can_apply_is_refused(alice, field):
    agenthost.register("a", lambda turn: "", default=True)

    error = alice.post(**field).json()["error"]

    assert (error["code"], error["param"]) == ("unsupported_parameter", *field)


@pytest.mark.parametrize("background", [False, True])
def test_a_hint_that_is_not_applied_is_named_and_not_echoed(alice, background):
    agenthost.register("a", Bare(), default=True, applies=["top_p"])
    hints = {"temperature": 0.25, "top_p": 0.5, "text": {"verbosity": "low"}, "tools": [function("find")]}

    first = alice.say(background=background, **hints)

    for response in (first, stored := alice.wait(first)):
        assert response["ignored_parameters"] == ["temperature", "text.verbosity", "tools"]
        assert (response["temperature"], response["top_p"], response["tools"]) == (1.0, 0.5, [])
        assert "verbosity" not in response["text"]
    assert json.loads(text(stored))["temperature"] == 0.25


def test_an_author_says_what_their_own_code_applies(alice):
    agenthost.register("bare", Bare())
    agenthost.register("able", Bare(), applies=["max_output_tokens"])

    assert alice.refusal(model="bare", max_output_tokens=20) == (400, "unsupported_parameter")
    assert alice.say(model="able", max_output_tokens=20)["max_output_tokens"] == 20
    with pytest.raises(agenthost.RegistrationError, match="max_output_tokens"):
        agenthost.register("typo", Bare(), applies=["max_tokens"])


def test_what_only_the_run_can_refuse_fails_with_its_name(alice):
    agenthost.register("a", Bare(), default=True)

    response = alice.say("sing")

    assert (response["error"]["cause"], response["error"]["message"]) == (
        "unsupported_parameter",
        "'input' holds a song.",
    )
    assert items(response, "message") == []
