"""Sends each field to each kind of agent, and compares what became of it with the table in the manual."""

import json
import re

import pytest

import agenthost
from agenthost.agents.fields import FIELDS, INPUTS
from tests.differential.kinds import COLUMNS
from tests.differential.scenario import Stage
from tests.support.client import text
from tests.support.model_replies import Call
from tests.support.model_server import ModelServer
from tests.support.processes import ROOT

pytestmark = pytest.mark.sqlite_only
MARK = "TUFSS0VE"
OBJECT = {"type": "object", "properties": {MARK: {"type": "string"}}, "required": [MARK]}
QUESTION = {"role": "user", "content": "Well?"}


def with_part(**part):
    return {"input": [{"role": "user", "content": [{"type": "input_text", "text": "Well?"}, part]}]}


# What is sent, and what then has to reach the model or the agent's own code.
SENT = {
    "instructions": ({"instructions": MARK}, MARK),
    "text.format": ({"text": {"format": {"type": "json_schema", "name": "n", "schema": OBJECT}}}, MARK),
    "max_output_tokens": ({"max_output_tokens": 4321}, 'tokens": 4321'),
    "tool_choice": ({"tool_choice": "none"}, '"tool_choice": "none"'),
    "max_tool_calls": ({"max_tool_calls": 0}, '"max_tool_calls": 0'),
    "input_image": (with_part(type="input_image", image_url=f"data:image/png;base64,{MARK}"), MARK),
    "input_file": (
        with_part(type="input_file", filename="a.pdf", file_data=f"data:application/pdf;base64,{MARK}"),
        MARK,
    ),
    "input_audio": (with_part(type="input_audio", input_audio={"data": MARK, "format": "wav"}), MARK),
    "system_messages": ({"input": [{"role": "system", "content": MARK}, QUESTION]}, MARK),
    "earlier_messages": ({"input": [QUESTION, {"role": "assistant", "content": MARK}, QUESTION]}, MARK),
    "tools": ({"tools": [{"type": "function", "name": MARK, "parameters": OBJECT}]}, MARK),
    "parallel_tool_calls": ({"parallel_tool_calls": False}, '"parallel_tool_calls": false'),
    "temperature": ({"temperature": 0.125}, '"temperature": 0.125'),
    "top_p": ({"top_p": 0.125}, '"top_p": 0.125'),
    "presence_penalty": ({"presence_penalty": 0.125}, '"presence_penalty": 0.125'),
    "frequency_penalty": ({"frequency_penalty": 0.125}, '"frequency_penalty": 0.125'),
    "top_logprobs": ({"top_logprobs": 3}, '"top_logprobs": 3'),
    "reasoning": ({"reasoning": {"effort": "high"}}, 'effort": "high"'),
    "text.verbosity": ({"text": {"verbosity": "low"}}, '"verbosity": "low"'),
    "truncation": ({"truncation": "auto"}, '"truncation": "auto"'),
    "safety_identifier": ({"safety_identifier": MARK}, MARK),
    "prompt_cache_key": ({"prompt_cache_key": MARK}, MARK),
}
LIMITS = ("tool_choice", "max_tool_calls")


def in_the_manual(column):
    lines = re.findall(r"^\| (.*) \|$", (ROOT / "docs/requests.md").read_text(), re.M)
    head, *rows = (line.split(" | ") for line in lines if line.count(" | ") == len(COLUMNS))
    return {field: row[head.index(column)] for row in rows for field in re.findall("`(.*?)`", row[0])}


def outcome(user, model, stage, field):
    fields, evidence = SENT[field]
    model.requests.clear()
    model.forget_queued()
    model.queue(*([Call("look")] if field in LIMITS else []))
    reply = user.post(**fields)
    if reply.status_code == 400:
        error = reply.json()["error"]
        assert (error["code"], error["param"]) == (
            "unsupported_parameter",
            "input" if field in INPUTS else field,
        )
        return "400"
    response = reply.json()
    if response["status"] != "completed":
        return response["error"]["message"]
    if field in response.get("ignored_parameters", ()):
        return "no"
    if field in LIMITS and model.requests:
        return "the tool ran" if stage.ran else "yes"
    reached = json.dumps([request.body for request in model.requests]) if model.requests else text(response)
    return "yes" if evidence in reached else "dropped in silence"


def test_every_field_is_tried():
    assert SENT.keys() == FIELDS


@pytest.mark.parametrize("column", COLUMNS)
def test_each_field_fares_as_the_manual_says(alice, column):
    with ModelServer(lambda request: json.dumps({MARK: "x"}), strict=True) as model:
        stage = Stage(model.url)
        agenthost.register("subject", COLUMNS[column](stage), default=True)

        found = {field: outcome(alice, model, stage, field) for field in SENT}

    assert found == in_the_manual(column)
