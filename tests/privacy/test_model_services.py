"""No model service keeps a conversation, and no run sends a trace, however deep inside a turn it is."""

import asyncio
import subprocess
import sys
from functools import partial

import agents
import openai
import pytest
from agents import GuardrailFunctionOutput, ModelSettings, RunConfig, Runner, input_guardrail
from agents.tracing import get_trace_provider
from langchain.agents import create_agent

from agenthost.adapters.openai_agents.items import without_downloads
from tests.adapters.agent_framework import building as framework
from tests.adapters.langgraph.graphs import asking, sequence
from tests.adapters.openai_agents import building as sdk
from tests.adapters.pydantic_ai import building as pydantic_ai
from tests.behaviour.steps import decide
from tests.privacy import forms
from tests.support.model_replies import Call, Think

pytestmark = pytest.mark.sqlite_only


def sync_client(model):
    return openai.OpenAI(base_url=model.url, api_key="unused")


# Each builds something to register whose model has this `extra_body`.
WITH_BODY = {
    "agent_framework": lambda m, body: framework.agent(m, "responses", default_options={"extra_body": body}),
    "workflow": lambda m, body: framework.chain(
        framework.agent(m, "responses", name="a", default_options={"extra_body": body})
    ),
    "langgraph": lambda m, body: sequence(asking(forms.llm(m, use_responses_api=True, extra_body=body))),
    "langgraph_chat": lambda m, body: sequence(asking(forms.llm(m).bind(extra_body=body))),
    "create_agent": lambda m, body: (
        lambda: create_agent(forms.llm(m, use_responses_api=True, extra_body=body))
    ),
    "openai_agents": lambda m, body: sdk.agent(m, model_settings=ModelSettings(extra_body=body)),
    "as_tool": lambda m, body: sdk.agent(
        m,
        tools=[sdk.agent(m, "inner", model_settings=ModelSettings(extra_body=body)).as_tool("inner", "Ask.")],
    ),
    "pydantic_ai": lambda m, body: pydantic_ai.agent(m, model_settings={"extra_body": body}),
}


@pytest.mark.parametrize("kind", WITH_BODY)
@pytest.mark.parametrize("key", ["conversation", "previous_response_id"])
@pytest.mark.parametrize("allowed", [False, True])
def test_one_conversation_for_all_users_fails_readiness(alice, model, kind, key, allowed):
    framework.serve(WITH_BODY[kind](model, {key: "shared"}), allow_stored_output=allowed)

    assert "all users would share one conversation" in framework.problems(alice)


@pytest.mark.parametrize(
    "build",
    [
        lambda m: pydantic_ai.agent(m, model_settings={"openai_conversation_id": "conv_shared"}),
        lambda m: sequence(asking(forms.llm(m, model_kwargs={"conversation": "conv_shared"}))),
        lambda m: sequence(asking(forms.llm(m).bind(previous_response_id="resp_shared"))),
        lambda m: sdk.agent(m, model_settings=ModelSettings(extra_args={"conversation": "conv_shared"})),
    ],
)
def test_so_does_each_other_way_to_name_one(alice, model, build):
    framework.serve(build(model), allow_stored_output=True)

    assert "all users would share one conversation" in framework.problems(alice)


def test_a_model_that_relies_on_stored_responses_fails_readiness(alice, model):
    framework.serve(sequence(asking(forms.llm(model, use_previous_response_id=True))))

    assert "allow_stored_output" in framework.problems(alice)


@pytest.mark.parametrize("kind", sorted(WITH_BODY.keys() - {"openai_agents"}))
def test_store_in_extra_body_is_overridden(alice, model, kind):
    framework.serve(WITH_BODY[kind](model, {"store": True}))

    assert alice.say()["status"] == "completed"
    assert [request.body["store"] for request in model.requests] == [False]


def test_a_graph_sends_no_ids_that_only_a_storing_service_would_know(alice, model):
    framework.serve(sequence(asking(forms.llm(model, use_responses_api=True))))
    model.queue([Think("Hm."), "One."])
    alice.say(after=alice.say())

    assert [request.body["store"] for request in model.requests] == [False, False]
    assert [(item["role"], item.get("id")) for item in model.requests[-1].body["input"]] == [
        *(("user", None), ("assistant", None), ("user", None))
    ]


@pytest.mark.parametrize("allowed", [False, True])
def test_a_tools_own_call_stores_nothing_unless_that_is_allowed(form, alice, model, allowed):
    def pay(amount: int) -> str:
        """Pay an amount."""
        return sync_client(model).responses.create(model="nested", input="private").output_text

    forms.register(form, "subject", model, pay, default=True, allow_stored_output=allowed)
    paused = alice.say("pay 5")
    alice.say(decide(paused), after=paused)
    sync_client(model).responses.create(model="outside", input="no turn")

    stores = {request.body["model"]: request.body.get("store") for request in model.requests}
    assert (stores["nested"], stores["outside"]) == (None if allowed else False, None)


def test_a_call_on_the_loops_executor_stores_nothing(alice, model):
    async def agent(turn):
        call = partial(sync_client(model).responses.create, model="m", input="private")
        return (await asyncio.get_running_loop().run_in_executor(None, call)).output_text

    framework.serve(agent)

    assert (alice.say()["status"], model.requests[0].body["store"]) == ("completed", False)


@pytest.mark.parametrize("needing", [{"conversation": "conv_1"}, {"background": True}])
def test_a_request_that_needs_storage_is_not_sent(alice, model, needing):
    framework.serve(lambda turn: sync_client(model).responses.create(model="m", input="x", **needing).id)

    assert (alice.say()["status"], model.requests) == ("failed", [])
    assert "allow_stored_output=True" in framework.last_exception()


@pytest.fixture
def traces(monkeypatch):
    """Turns the SDK's tracing on, as it is by default, and catches what it would send."""
    caught, provider = [], get_trace_provider()

    class Catching(agents.TracingProcessor):
        on_trace_start = on_trace_end = on_span_start = on_span_end = staticmethod(caught.append)
        shutdown = force_flush = staticmethod(lambda: None)

    monkeypatch.setattr(provider._multi_processor, "_processors", (Catching(),))
    monkeypatch.setattr(provider, "_manual_disabled", False)
    return caught


@pytest.mark.parametrize("tracing", [False, True])
@pytest.mark.parametrize("inside", ["guardrail", "plain agent"])
def test_a_nested_run_neither_stores_nor_traces(alice, model, traces, inside, tracing):
    async def nested(*_):
        with agents.trace("own"):
            result = await Runner.run(sdk.agent(model, "judge"), "private", run_config=RunConfig())
        return result.final_output

    @input_guardrail
    async def guard(*_):
        return GuardrailFunctionOutput(await nested(), False)

    built = sdk.agent(model, input_guardrails=[guard]) if inside == "guardrail" else lambda turn: nested()
    framework.serve(built, tracing=tracing)

    assert alice.say()["status"] == "completed"
    assert {request.body["store"] for request in model.requests} == {False}
    assert bool(traces) == tracing


@pytest.mark.e2e
def test_a_library_that_is_first_imported_inside_a_turn_is_guarded(model):
    script = f"""
import sys, agenthost, agenthost.testing

@agenthost.agent("late")
def late(turn):
    assert "openai" not in sys.modules
    import openai
    return openai.OpenAI(base_url="{model.url}", api_key="unused").responses.create(model="m", input="x").id

with agenthost.testing.Host() as host:
    host.user("alice").send("hi", agent="late")
"""
    subprocess.run([sys.executable, "-c", script], check=True)

    assert model.requests[0].body["store"] is False


def test_litellm_is_given_no_url_to_download():
    parts = [
        {"type": "input_image", "image_url": url} for url in ("http://intranet/a.png", "data:image/png,")
    ]
    given = [{"role": "user", "content": parts}]

    assert without_downloads(given, "gpt-5") == given
    assert without_downloads(given, "litellm/gemini/flash")[0]["content"] == [
        {"type": "input_text", "text": "http://intranet/a.png"},
        parts[1],
    ]


def test_a_nested_agent_framework_agent_keeps_its_own_history(alice, model):
    def look() -> str:
        """Look."""
        return "seen"

    inner = framework.agent(model, "responses", tools=[look])

    async def outer(turn):
        session = inner.create_session()
        await inner.run("one", session=session)
        return (await inner.run("two", session=session)).text

    framework.serve(outer)
    model.queue(Call("look"))

    assert alice.say()["status"] == "completed"
    assert (model.requests[-1].heard, model.requests[-1].results) == (["one", "two"], ["seen"])
    assert {request.body["store"] for request in model.requests} == {False}
