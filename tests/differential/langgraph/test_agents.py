"""`create_agent` and its middleware behave as they do in a direct run."""

import json

import pytest
from langchain.agents import create_agent
from langchain.agents import middleware as stock
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from pydantic import BaseModel

from tests.differential.comparing import compare
from tests.differential.langgraph.building import agent, anthropic, approval, chat, responses, thinking, tools
from tests.differential.langgraph.direct import Direct
from tests.differential.scenario import Decide, Say, Scenario
from tests.support.client import items
from tests.support.model_replies import Call, Cite, CutShort, Fail, Filtered, Refuse, Think, signature
from tests.support.turn_files import attached

HIDDEN_STATE = {"unmatched": "An unmatched history starts a session that has only the client's items."}
IMAGE, PDF = "data:image/png;base64,AAAA", "data:application/pdf;base64,BBBB"
LOOK, PAY = Call("look", {"page": 1}), Call("pay", {"amount": 5})


def said(*texts):
    def check(record):
        assert [got.text for got in record.got] == list(texts)

    return check


def results_are_redacted(record):
    assert record.requests[-1][-1].results == ["Paid 5 to [REDACTED_EMAIL]"]
    assert "ben@" not in json.dumps(record.responses)
    assert not record.responses or items(record.responses[1], "mcp_call")[0]["approval_request_id"]


@stock.before_model
def redact_results(state, runtime):
    last = state["messages"][-1]
    clean = last.text.replace("ben@example.com", "[REDACTED_EMAIL]")
    return {"messages": [last.model_copy(update={"content": clean})]}


@stock.after_model
def apologise(state, runtime):
    last = state["messages"][-1]
    return {"messages": [AIMessage("Sorry.", id=last.id)]} if "secret" in last.text else None


@stock.before_agent(can_jump_to=["end"])
def turn_away(state, runtime):
    return (
        {"messages": [AIMessage("No.")], "jump_to": "end"} if "hack" in state["messages"][-1].text else None
    )


def one_is_denied(record):
    assert record.got[0].approvals == [("pay", {"amount": 5}), ("pay", {"amount": 7})]
    assert record.ran == [[], [("pay", 7)]]


def keeps_signatures(record):
    shown = [one.rest for one in record.requests[-1][-1].conversation() if one.role == "reasoning"]
    assert shown == [signature("Hm.")]


def is_summarised(record):
    assert "In short." in record.requests[-1][-1].heard[0]


def ran(*calls):
    def check(record):
        assert [call for turn in record.ran for call in turn] == list(calls)

    return check


def ended(*statuses):
    def check(record):
        assert [got.status for got in record.got] == list(statuses)

    return check


def cites(record):
    assert record.got[0].sources == ["https://a.example/"]
    for response in record.responses[:1]:
        [note] = items(response, "message")[0]["content"][0]["annotations"]
        assert (note["title"], note["start_index"], note["end_index"]) == ("A", 0, 9)


def shows(role, *files):
    def check(record):
        assert next(one.rest for one in record.requests[-1][-1].conversation() if one.role == role) == files

    return check


def with_a_chart(model):
    def chart() -> list:
        """Draw a chart."""
        return [
            {"type": "text", "text": "Sales"},
            {"type": "image", "base64": "AAAA", "mime_type": "image/png"},
        ]

    return lambda stage: create_agent(model(stage), [chart])


def shows_the_chart(record):
    shows("tool", "AAAA")(record)
    for response in record.responses[:1]:
        [call] = items(response, "mcp_call")
        assert (call["output"], attached(call)[0]["image_url"]) == ("Sales", IMAGE)


@tool(return_direct=True)
def sign_off() -> str:
    """End the chat."""
    return "Goodbye"


class Forecast(BaseModel):
    degrees: int


def with_a_sub_agent(stage):
    async def research(topic: str) -> str:
        """Have a topic looked up."""
        return (await create_agent(chat(stage), tools(stage)).ainvoke({"messages": [topic]}))["messages"][
            -1
        ].text

    return create_agent(chat(stage), [research])


def with_a_flaky_tool(stage):
    async def look(page: int) -> str:
        """Look at a page."""
        stage.ran.append(("look", page))
        if len(stage.ran) == 1:
            raise TimeoutError
        return "seen"

    return create_agent(chat(stage), [look], middleware=[stock.ToolRetryMiddleware(initial_delay=0)])


PAYING = [Say("Pay.", PAY), Decide(True, "Paid."), Say("Thanks.", "Welcome.")]
PAYING_TWICE = [Say("Pay.", [PAY, Call("pay", {"amount": 7})]), Decide([False, True], "One is paid.")]
THINKING = [Say("Pay.", [Think("Hm.", signed=True), PAY]), *PAYING[1:]]
CITING = [Say("Rain?", ["It ", "rains.", Cite("https://a.example/", "A"), " Stay in."]), Say("Oh.", "Yes.")]
DRAWING = [Say("Draw.", Call("chart"), "Here."), Say("Colour?", "Red.")]
ATTACHED = [
    {"type": "input_text", "text": "See."},
    {"type": "input_image", "image_url": IMAGE},
    {"type": "input_file", "filename": "a.pdf", "file_data": PDF},
]
SOUND = {"type": "input_audio", "input_audio": {"data": "CCCC", "format": "wav"}}

SCENARIOS = {
    "pii_in_an_approved_result": Scenario(
        agent(approval(), stock.PIIMiddleware("email", apply_to_tool_results=True)),
        PAYING,
        results_are_redacted,
    ),
    "a_hook_redacts_a_result": Scenario(
        agent(approval(interrupt_mode="per_call"), redact_results, model=anthropic),
        PAYING,
        results_are_redacted,
    ),
    "pii_in_input_and_output": Scenario(
        agent(stock.PIIMiddleware("email", apply_to_output=True), model=responses),
        [Say("I am a@b.example", "Hello, c@d.example"), Say("Who?", "You.")],
        said("Hello, [REDACTED_EMAIL]", "You."),
    ),
    "a_hook_replaces_a_named_nodes_reply": Scenario(
        agent(apologise),
        [Say("Tell.", "The secret."), Say("Why?", "So.")],
        said("Sorry.", "So."),
        {"nodes": ["model"]},
    ),
    "a_guardrail_ends_the_run": Scenario(
        agent(turn_away, system_prompt="Be good."), [Say("hack"), Say("Hi", "Hello.")], said("No.", "Hello.")
    ),
    "approvals_together": Scenario(agent(approval(), model=responses), PAYING_TWICE, one_is_denied),
    "approvals_for_each_call": Scenario(
        agent(approval(interrupt_mode="per_call")), PAYING_TWICE, one_is_denied
    ),
    "signed_thinking": Scenario(agent(approval(), model=thinking), THINKING, keeps_signatures),
    "encrypted_reasoning": Scenario(agent(approval(), model=responses), THINKING, keeps_signatures),
    "summarization": Scenario(
        lambda stage: agent(
            stock.SummarizationMiddleware(chat(stage), trigger=("messages", 3), keep=("messages", 1))
        )(stage),
        [Say("One", "A"), Say("Two", "In short.", "B")],
        is_summarised,
    ),
    "a_limit_on_model_calls": Scenario(
        agent(stock.ModelCallLimitMiddleware(thread_limit=1)),
        [Say("One", "A"), Say("Two")],
        said("A", "Model call limits exceeded: thread limit (1/1)"),
        differs=HIDDEN_STATE,
        script=lambda request: "B",
    ),
    "a_limit_on_tool_calls": Scenario(
        agent(stock.ToolCallLimitMiddleware(run_limit=1)),
        [Say("Look.", [LOOK, Call("look", {"page": 2})], "Seen.")],
        ran(("look", 1)),
    ),
    "a_fallback_model": Scenario(
        lambda stage: agent(stock.ModelFallbackMiddleware(anthropic(stage)))(stage),
        [Say("Hi", Fail(), "Hello."), Say("Again", "Again.")],
        said("Hello.", "Again."),
    ),
    "a_tool_is_retried": Scenario(with_a_flaky_tool, [Say("Look.", LOOK, "Seen.")], ran(*[("look", 1)] * 2)),
    "a_tool_selector": Scenario(
        agent(stock.LLMToolSelectorMiddleware(max_tools=1)),
        [Say("Look.", '{"tools": ["look"]}', "Nothing to see.")],
        said("Nothing to see."),
    ),
    "a_todo_list": Scenario(
        agent(stock.TodoListMiddleware()),
        [
            Say(
                "Plan.",
                Call("write_todos", {"todos": [{"content": "Rest", "status": "pending"}]}),
                "Planned.",
            ),
            Say("Next?", "Rest."),
        ],
        said("Planned.", "Rest."),
    ),
    "a_sub_agent_as_a_tool": Scenario(
        with_a_sub_agent,
        [Say("Ask.", Call("research", {"topic": "Tides"}), LOOK, "Notes.", "Found."), Say("More?", "No.")],
        said("Found.", "No."),
    ),
    "a_tool_that_returns_directly": Scenario(
        lambda stage: create_agent(chat(stage), [sign_off]), [Say("Bye.", Call("sign_off"))], said("Goodbye")
    ),
    "structured_output_by_a_tool": Scenario(
        agent(response_format=ToolStrategy(Forecast), model=anthropic),
        [Say("Weather?", Call("Forecast", {"degrees": "mild"}), Call("Forecast", {"degrees": 3}))],
        said('{"degrees": 3}'),
    ),
    "structured_output_by_the_provider": Scenario(
        agent(response_format=ProviderStrategy(Forecast)),
        [Say("Weather?", '{"degrees": 3}'), Say("Later?", '{"degrees": 4}')],
        said('{"degrees": 3}', '{"degrees": 4}'),
    ),
    "citations_from_responses": Scenario(agent(model=responses), CITING, cites),
    "citations_from_anthropic": Scenario(agent(model=anthropic), CITING, cites),
    "an_image_from_a_tool": Scenario(with_a_chart(anthropic), DRAWING, shows_the_chart),
    "an_image_from_a_tool_on_responses": Scenario(with_a_chart(responses), DRAWING, shows_the_chart),
    "images_and_files": Scenario(
        agent(model=anthropic), [Say(ATTACHED, "Seen."), Say("And?", "Red.")], shows("user", "AAAA", "BBBB")
    ),
    "audio": Scenario(agent(), [Say([SOUND], "Heard."), Say("And?", "Loud.")], shows("user", "CCCC")),
    "a_refusal": Scenario(agent(), [Say("Do it.", Refuse("I will not."))], said("I will not.")),
    "a_refusal_on_responses": Scenario(
        agent(model=responses),
        [Say("Do it.", Refuse("I will not.")), Say("Hi", "Hello.")],
        said("I will not.", "Hello."),
    ),
    "every_early_end": Scenario(
        agent(model=anthropic),
        [
            Say("One", ["So", CutShort()]),
            Say("Two", ["Well", Filtered()]),
            Say("Three", Fail()),
        ],
        ended("incomplete", "incomplete", "failed"),
    ),
    "arguments_that_were_cut_off": Scenario(
        agent(),
        [Say("Pay 1200.", [Call("pay", '{"amount": 12'), CutShort()]), Say("Well?", "It failed.")],
        ran(),
        differs=dict.fromkeys(("replay", "unmatched"), "No item stands for a call that could not be read."),
    ),
    "an_unknown_tool_and_wrong_arguments": Scenario(
        agent(model=responses),
        [Say("Go.", Call("fly"), Call("look", {"page": "x"}), "I cannot."), Say("Oh.", "Yes.")],
        ran(),
    ),
}


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_hosted_agent_behaves_as_in_a_direct_run(api, name):
    compare(api, SCENARIOS[name], Direct)
