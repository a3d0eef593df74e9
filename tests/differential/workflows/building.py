"""The agents and teams that the scenarios are made of."""

import json

import anthropic
import openai
from agent_framework import Agent, tool
from agent_framework.anthropic import AnthropicClient
from agent_framework.openai import OpenAIChatClient, OpenAIChatCompletionClient
from agent_framework.orchestrations import HandoffBuilder, MagenticBuilder

HIDDEN = {"unmatched": "An unmatched history starts a session that lacks what the user was not shown."}
APIS = ("chat", "responses", "anthropic")


def agent(stage, name, api="chat", *, tools=(), options=None, **settings):
    """Its instructions are its name. `tools` may name `look` and `pay`."""

    def look(page: int) -> str:
        """Read a page."""
        stage.ran.append(("look", page))
        return f"page {page}"

    @tool(approval_mode="always_require")
    def pay(amount: int) -> str:
        """Pay an amount."""
        stage.ran.append(("pay", amount))
        return f"receipt {amount}"

    tools = [{"look": look, "pay": pay}[one] if isinstance(one, str) else one for one in tools]
    options = ({"store": False} if api == "responses" else {}) | (options or {})
    return Agent(_client(stage, api), name, name=name, tools=tools, default_options=options, **settings)


def _client(stage, api):
    # Loading certificates would take most of a scenario's time.
    if api == "anthropic":
        http = anthropic.DefaultAsyncHttpxClient(verify=False)
        sdk = anthropic.AsyncAnthropic(base_url=stage.root, api_key="-", http_client=http)
        return AnthropicClient(model="m", anthropic_client=sdk)
    http = openai.DefaultAsyncHttpxClient(verify=False)
    sdk = openai.AsyncOpenAI(base_url=stage.url, api_key="-", http_client=http)
    return (OpenAIChatClient if api == "responses" else OpenAIChatCompletionClient)("m", async_client=sdk)


def desk(stage, api="chat", **settings):
    """The builder of a handoff from `triage` to `billing`."""
    triage, billing = (
        agent(stage, name, api, tools=["look", "pay"], require_per_service_call_history_persistence=True)
        for name in ("triage", "billing")
    )
    return HandoffBuilder(participants=[triage, billing], **settings).with_start_agent(triage)


def team(stage, **settings):
    """The builder of a Magentic team."""
    manager = {} if "manager" in settings else {"manager_agent": agent(stage, "manager")}
    return MagenticBuilder(participants=[agent(stage, "worker", tools=["pay"])], **manager, **settings)


def progress(*, done):
    """A Magentic manager's ledger."""
    answers = {"is_request_satisfied": done, "is_in_loop": False, "is_progress_being_made": True}
    answers |= {"next_speaker": "worker", "instruction_or_question": "Work."}
    return json.dumps({name: {"reason": "So.", "answer": answer} for name, answer in answers.items()})


def task(result):
    """The model's replies for one whole task."""
    return ["Facts.", "Plan.", progress(done=False), "Worked.", progress(done=True), result]


def says(*texts):
    """A check of each turn's reply."""

    def check(record):
        assert [got.text for got in record.got] == list(texts)

    return check


def speakers(record):
    return [[request.instructions for request in requests] for requests in record.requests]
