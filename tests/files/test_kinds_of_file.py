"""Files as people have them: with no type or a wrong one, and as text in several encodings."""

import json

import agent_framework as af
import agents
import pydantic_ai as pai
import pytest
from agent_framework.openai import OpenAIChatCompletionClient
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from openai import AsyncOpenAI
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from agenthost import File
from tests.actions.record import langchain, pydantic_ai, serve
from tests.behaviour.conftest import model  # noqa: F401
from tests.support.client import ok
from tests.support.files import post_file
from tests.support.turn_files import PDF, PNG, upload, with_files

# ruff: noqa: F811
pytestmark = pytest.mark.sqlite_only
UNKNOWN, EXCEL = "application/octet-stream", "application/vnd.ms-excel"
TEXT = "Café;5 €"


def test_an_upload_gets_its_real_type(alice):
    cases = [
        ("upload", PNG, UNKNOWN, "image/png"),
        ("upload", PDF, "text/plain", "application/pdf"),
        ("photo.jpg", PNG, "image/jpeg", "image/png"),
        ("drawing.ai", PDF, "application/illustrator", "application/illustrator"),
        ("sales.CSV", b"a,b", EXCEL, "text/csv"),
        ("sales", b"\xd0\xcf\x11", EXCEL, EXCEL),
        ("server.log", "€".encode() * 1000, UNKNOWN, "text/plain"),
        ("sales.csv.gz", b"\x1f\x8b", UNKNOWN, UNKNOWN),
        ("upload", b"\0\1", UNKNOWN, UNKNOWN),
        ("upload", b"", UNKNOWN, UNKNOWN),
    ]
    found = [ok(post_file(alice, data, name, stated))["media_type"] for name, data, stated, _ in cases]

    assert found == [case[-1] for case in cases]


def test_an_agents_file_gets_its_type_on_any_machine():
    assert File("a.xlsx", b"PK").media_type.endswith("spreadsheetml.sheet")
    assert File("chart", PNG).media_type == "image/png"


def at(url):
    return {"base_url": url, "api_key": "unused"}


def agent_framework_chat(url):
    return af.Agent(OpenAIChatCompletionClient(model="m", **at(url)))


def langchain_anthropic(url):
    return create_agent(ChatAnthropic(model="m", **at(url.removesuffix("/v1"))))


def openai_agents_chat(url):
    return agents.Agent("subject", model=agents.OpenAIChatCompletionsModel("m", AsyncOpenAI(**at(url))))


def pydantic_ai_chat(url):
    return pai.Agent(OpenAIChatModel("m", provider=OpenAIProvider(**at(url))))


def pydantic_ai_anthropic(url):
    return pai.Agent(AnthropicModel("m", provider=AnthropicProvider(**at(url.removesuffix("/v1")))))


@pytest.mark.parametrize(
    "build",
    [
        agent_framework_chat,
        langchain,
        langchain_anthropic,
        openai_agents_chat,
        pydantic_ai_chat,
        pydantic_ai_anthropic,
    ],
)
def test_a_model_that_takes_no_text_file_gets_its_text(alice, model, build):
    serve(build(model.url))
    model.script = lambda _: "Seen."
    files = upload(alice, "a.csv", TEXT.encode("utf-16")), upload(alice, "a.json", TEXT.encode("utf-8-sig"))
    alice.say(after=alice.say([with_files("Look.", file) for file in files]))
    sent = json.dumps(model.requests[-1].body, ensure_ascii=False)

    assert (len(model.requests), sent.count(TEXT), "\ufeff" in sent) == (2, 2, False)
    failed = alice.say([with_files("Look.", upload(alice, "a.csv", TEXT.encode("cp1252")))])
    assert "Save it as UTF-8" in failed["error"]["message"]


def test_pydantic_ai_gives_a_responses_model_a_json_file(alice, model):
    serve(pydantic_ai(model.url))

    assert alice.say([with_files("Look.", upload(alice, "a.json", b"{}"))])["status"] == "completed"


def test_a_sound_that_agent_frameworks_client_would_skip_fails_the_turn(alice, model):
    serve(agent_framework_chat(model.url))
    file = ok(post_file(alice, b"\0", "a.m4a", "audio/mp4"))["id"]

    assert "cannot be sent" in alice.say([with_files("Listen.", file)])["error"]["message"]
