"""What a request sends on to the model, and what comes back."""

import json

import pytest
from pydantic import BaseModel

import agenthost
from tests.behaviour.steps import decide, heard, user
from tests.support.client import answer, items, text
from tests.support.model_replies import USAGE, Call, Cite, CutShort, Fail, Filtered, Raw, Think

pytestmark = pytest.mark.usefixtures("serve")
PIXEL = "data:image/png;base64,iVBORw0KGgo="
PDF = "data:application/pdf;base64,JVBERi0xLjQ="
LOCATE = {"type": "function", "name": "locate"}


def weather(city: str) -> dict:
    return {"city": city, "user": agenthost.current_turn().user_id}


def tokens(response):
    usage = response["usage"]
    return {
        "input": usage["input_tokens"],
        "output": usage["output_tokens"],
        "cached": usage["input_tokens_details"]["cached_tokens"],
        "reasoning": usage["output_tokens_details"]["reasoning_tokens"],
    }


@pytest.mark.parametrize("chat", [False, True])
def test_reasoning_text_and_tools_arrive_in_order(alice, model, serve, chat):
    serve(tools=[weather], chat=chat)
    model.queue([Think("Hm"), Think("m."), "Look", "ing.", Call("weather", {"city": "Oslo"})], "Sunny.")

    with alice.sdk.responses.stream(model="subject", input="hi") as stream:
        response = stream.get_final_response().model_dump()

    thought, before, call, after = response["output"]
    assert thought["summary"][0]["text"] == "Hmm."
    assert [message["content"][0]["text"] for message in (before, after)] == ["Looking.", "Sunny."]
    assert (call["type"], call["name"], json.loads(call["arguments"])) == (
        "mcp_call",
        "weather",
        {"city": "Oslo"},
    )
    assert json.loads(call["output"]) == {"city": "Oslo", "user": "alice"}
    assert tokens(response) == {name: 2 * count for name, count in USAGE.items()}


def test_a_tool_that_the_model_service_ran_is_reported(alice, model):
    action = {"type": "search", "query": "news"}
    model.queue(
        [Raw({"type": "web_search_call", "id": "ws_1", "status": "completed", "action": action}), "Ok."]
    )

    call, message = alice.say()["output"]

    assert (call["type"], call["name"], message["type"]) == ("mcp_call", "web_search", "message")
    assert "news" in call["arguments"]


def test_a_resumed_turn_counts_only_its_own_tokens(alice):
    paused = alice.say("pay 5")

    assert tokens(paused) == tokens(alice.say(decide(paused), after=paused)) == USAGE


def test_a_failed_turn_counts_the_tokens_that_it_used(alice, model, serve):
    serve(tools=[weather])
    model.queue(Call("weather", {"city": "Oslo"}), Fail())

    failed = alice.say()

    assert (failed["status"], tokens(failed)) == ("failed", USAGE)


def test_garbled_arguments_do_not_end_the_turn(alice, model, serve):
    serve(tools=[weather])
    model.queue(Call("weather", '{"city": '), "Sorry.")

    response = alice.say()

    assert (text(response), [call["name"] for call in items(response, "mcp_call")]) == ("Sorry.", ["weather"])


@pytest.mark.parametrize("chat", [False, True])
@pytest.mark.parametrize(
    ("ending", "reason"), [(CutShort(), "max_output_tokens"), (Filtered(), "content_filter")]
)
def test_a_reply_that_is_cut_off_is_incomplete_and_remembered(alice, model, serve, chat, ending, reason):
    serve(chat=chat)
    model.queue(["Once upon", ending], [ending])
    cut = alice.say("one")

    assert (cut["status"], cut["incomplete_details"]) == ("incomplete", {"reason": reason})
    assert (cut["output"][0]["status"], tokens(cut)) == ("incomplete", USAGE)
    assert alice.say("go on", after=cut)["incomplete_details"] == {"reason": reason}
    assert model.requests[-1].said("user", "assistant") == ["one", "Once upon", "go on"]


def test_a_citation_is_streamed(alice, model):
    model.queue(["High.", Cite("https://tides.example", "Tides")])

    [added] = [event["annotation"] for event in alice.stream() if "annotation" in event]

    assert (added["url"], added["title"], added["end_index"]) == ("https://tides.example", "Tides", 5)


def test_a_client_functions_image_reaches_the_model_in_later_turns_too(alice, model):
    model.queue(Call("locate"))
    asked = alice.say(tools=[LOCATE])
    parts = [{"type": "input_text", "text": "Here."}, {"type": "input_image", "image_url": PIXEL}]
    answered = alice.say(answer(asked, parts), after=asked)
    alice.say(after=answered)

    assert [PIXEL in json.dumps(request.body) for request in model.requests] == [False, True, True]
    assert items(answered, "mcp_call") == []


def test_what_the_agent_cannot_apply_is_refused_or_not_echoed(alice, model, serve):
    serve(agent={"output_type": int})
    audio = {"type": "input_audio", "input_audio": {"data": "UklGRg==", "format": "wav"}}
    for request in ({"text": {"format": {"type": "json_object"}}}, {"input": [user([audio])]}):
        assert alice.refusal(**request) == (400, "unsupported_parameter")

    serve()
    echo = alice.say(temperature=0.5, presence_penalty=1, top_logprobs=3)
    assert (echo["temperature"], echo["presence_penalty"], echo["top_logprobs"]) == (0.5, 0, 0)


@pytest.mark.parametrize("chat", [False, True])
def test_images_and_files_reach_the_model_in_later_turns_too(alice, model, serve, chat):
    serve(chat=chat)
    link = f"{model.url}/cat"
    parts = [
        {"type": "input_text", "text": "look"},
        {"type": "input_image", "image_url": PIXEL},
        {"type": "input_image", "image_url": link, "detail": "low"},
        {"type": "input_file", "filename": "a.pdf", "file_data": PDF},
    ]

    assert heard(alice.say("again", after=alice.say([user(parts)]))) == ["look", "again"]
    for request in model.requests:
        assert all(wanted in json.dumps(request.body) for wanted in (PIXEL, link, PDF, '"low"'))


def test_instructions_add_to_the_agents_own_for_one_turn(alice, model, serve):
    serve(agent={"instructions": "Be kind."})
    first = alice.say([{"role": "developer", "content": "Use metres."}, user("one")], instructions="Rhyme.")
    alice.say("two", after=first)

    during, after = (request.instructions for request in model.requests)
    assert all(sentence in during for sentence in ("Be kind.", "Rhyme.", "Use metres."))
    assert (after.count("Be kind."), "Use metres." in json.dumps(model.requests[-1].body)) == (1, True)
    assert "Rhyme." not in json.dumps(model.requests[-1].body)


def test_options_reach_the_model_for_one_turn_and_never_choose_it(alice, model):
    options = {"temperature": 0, "top_p": 0.5, "max_output_tokens": 99, "parallel_tool_calls": False}
    alice.say("two", after=alice.say("one", model="gpt-huge", truncation="auto", **options))

    first, second = (request.body for request in model.requests)
    assert first.items() >= {**options, "truncation": "auto", "model": "m"}.items()
    assert not second.keys() & options.keys() - {"parallel_tool_calls"}


def test_reasoning_and_verbosity_options_reach_the_model(alice, model, serve):
    serve(agent={"model_name": "gpt-5.6-luna"})
    alice.say(reasoning={"effort": "high", "summary": "auto"}, text={"verbosity": "low"})

    [request] = model.requests
    assert request.body["reasoning"].items() >= {"effort": "high", "summary": "auto"}.items()
    assert request.body["text"]["verbosity"] == "low"


@pytest.mark.parametrize("choice", ["required", {"type": "function", "name": "weather"}])
def test_insisting_on_a_tool_holds_for_the_first_step_only(alice, model, serve, choice):
    serve(tools=[weather])
    model.queue(Call("weather", {"city": "Oslo"}), "Sunny.")

    assert text(alice.say(tool_choice=choice)) == "Sunny."
    first, second = (request.body.get("tool_choice", "auto") for request in model.requests)
    assert (first, second) == (choice, "auto")


def test_a_requested_schema_reaches_the_model(alice, model):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    model.queue(['{"n":', " 1}"], '{"any": 2}')

    shaped = alice.say(text={"format": {"type": "json_schema", "name": "count", "schema": schema}})
    free = alice.say(text={"format": {"type": "json_object"}}, after=shaped)

    assert model.requests[0].body["text"]["format"]["schema"]["properties"] == schema["properties"]
    assert "json" in model.requests[1].body["text"]["format"]["type"]
    assert (json.loads(text(shaped)), json.loads(text(free))) == ({"n": 1}, {"any": 2})


def test_the_agents_output_type_is_replied_as_json(alice, model, serve):
    class Forecast(BaseModel):
        degrees: int

    def forecast(request):
        as_tool = [name for name in request.tools if name.startswith("final_result")]
        return Call(as_tool[0], {"degrees": 21}) if as_tool else '{"degrees": 21}'

    serve(agent={"output_type": Forecast})
    model.script = forecast
    first = alice.say("one")
    second = alice.say("two", after=first)

    for response in (first, second):
        assert [item["type"] for item in response["output"]] == ["message"]
        assert json.loads(text(response)) == {"degrees": 21}
    assert model.requests[-1].heard == ["one", "two"]


@pytest.mark.parametrize("chat", [False, True])
def test_the_model_service_is_told_not_to_store(alice, model, serve, chat):
    serve(chat=chat)
    alice.say("two", after=alice.say("one"))

    assert [request.body["store"] for request in model.requests] == [False, False]
    assert not model.requests[-1].body.get("previous_response_id")


def test_an_agent_that_stores_is_not_ready_unless_that_is_allowed(alice, api, model, serve, framework):
    serve(agent=framework.STORING)
    unready = alice.http.get(f"{api.url}/readiness")
    assert (unready.status_code, "allow_stored_output=True" in unready.text) == (503, True)

    serve(agent=framework.STORING, allow_stored_output=True)
    alice.say()

    assert alice.http.get(f"{api.url}/readiness").status_code == 200
    assert [request.body["store"] for request in model.requests] == [True]


@pytest.mark.parametrize(
    ("option", "cause"),
    [({"colour": "red"}, "no option 'colour'"), ({"allow_stored_output": "no"}, "must be of type bool")],
)
def test_a_bad_option_is_refused_by_name(serve, option, cause):
    with pytest.raises(agenthost.RegistrationError, match=cause):
        serve(**option)
