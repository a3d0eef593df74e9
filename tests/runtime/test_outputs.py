"""Citations, commentary, replacements, progress and tools' files, as the strict SDK reads them."""

from contextvars import ContextVar

import pytest

import agenthost
from agenthost import Citation, Commentary, MessageBreak, Progress, Replacement, ToolCall
from agenthost.adapters import steps_in
from agenthost.protocol.events import EventWriter
from tests.support.client import items, text
from tests.support.turn_files import attached

pytestmark = pytest.mark.sqlite_only
IMAGE = {"type": "input_image", "detail": "auto", "image_url": "data:image/png;base64,AAAA"}


@pytest.fixture(params=[False, True], ids=["foreground", "background"])
def run(request, alice):
    """The events of a turn that yields these outputs, and its stored response."""

    def run(*outputs):
        agenthost.register("a", lambda turn: (yield from outputs), default=True)
        events = list(alice.sdk.responses.create(input="hi", stream=True, background=request.param))
        stored = alice.get(f"/responses/{events[-1].response.id}")
        assert stored["output"] == events[-1].response.to_dict()["output"]
        return events, stored

    return run


def spans(message):
    [part] = message["content"]
    return [(one["url"], part["text"][one["start_index"] : one["end_index"]]) for one in part["annotations"]]


def test_a_subclass_of_str_is_text(run):
    class Text(str):
        pass

    call = ToolCall(Text("look"), {}, Text("seen"))
    _, stored = run(
        call, agenthost.Reasoning(Text("Hm.")), Text("Yes."), Citation(Text("https://a.test"), Text("A"))
    )

    assert (text(stored), stored["output"][0]["output"]) == ("Yes.", "seen")


def test_a_citation_covers_the_text_since_the_one_before(run):
    events, stored = run(
        *("Tides rise. ", Citation("https://a.test", "A"), Citation("https://b.test", "B")),
        *("Ebb föllows.", Citation("https://c.test", "C"), Citation("https://d.test", start=6, end=999)),
    )

    assert spans(stored["output"][0]) == [
        ("https://a.test", "Tides rise. "),
        ("https://b.test", "Tides rise. "),
        ("https://c.test", "Ebb föllows."),
        ("https://d.test", "rise. Ebb föllows."),
    ]
    streamed = [event.annotation.to_dict() for event in events if event.type.endswith("annotation.added")]
    assert streamed == stored["output"][0]["content"][0]["annotations"]


def test_a_late_citation_joins_its_message(run):
    _, stored = run("Tides rise.", ToolCall("look", {}, "seen"), Citation("https://a.test", "A"))

    assert spans(stored["output"][0]) == [("https://a.test", "Tides rise.")]


def test_a_citation_with_no_text_fails_the_turn(alice):
    agenthost.register("a", lambda turn: Citation("https://a.test", "A"), default=True)

    assert alice.say()["status"] == "failed"


def test_a_resumed_turn_keeps_its_citations_and_replacements():
    before, after = EventWriter((events := []).append), EventWriter(None)
    before.piece("message", "secret")
    before.close_item()
    before.replace("[hidden]", None)
    before.cite("https://a.test", "A", None, None)
    before.piece("message", "cut")
    before.cite("https://b.test", "B", None, None)

    after.restore(events)

    assert list(map(spans, after.output)) == [[("https://a.test", "[hidden]")], [("https://b.test", "cut")]]


def test_commentary_is_a_message_of_its_own(run):
    _, stored = run(Commentary("rough "), Commentary("notes"), "Tides")

    said = [(item.get("phase"), item["content"][0]["text"]) for item in stored["output"]]
    assert said == [("commentary", "rough notes"), (None, "Tides")]


def test_a_replacement_is_what_the_response_holds(run):
    events, stored = run(
        "one", MessageBreak(), Replacement("1"), "two", Citation("https://a.test"), Replacement("2")
    )

    assert (text(stored), spans(stored["output"][1])) == ("12", [])
    assert [event.text for event in events if event.type == "response.output_text.done"] == ["one", "1", "2"]


def test_progress_is_streamed_and_is_no_part_of_the_response(run):
    events, stored = run("Wor", Progress({"step": 1}), "king", Progress("half"))

    assert [event.progress for event in events if hasattr(event, "progress")] == [{"step": 1}, "half"]
    assert [item["content"][0]["text"] for item in stored["output"]] == ["Working"]


def test_a_tools_image_reaches_the_client_and_a_replay(alice):
    shown = []

    def agent(turn):
        shown.append([step.result for step in steps_in(turn.input) if not isinstance(step, dict)])
        yield ToolCall("plot", {}, "A chart.", attachments=[IMAGE])

    agenthost.register("a", agent, default=True)
    first = alice.sdk.responses.create(input="hi")
    alice.sdk.responses.create(input=[*first.output, {"role": "user", "content": "And?"}])

    assert attached(first.output[0].to_dict()) == [IMAGE]
    assert shown[1] == [[{"type": "input_text", "text": "A chart."}, IMAGE]]


def test_an_approval_has_its_description(alice):
    agenthost.register(
        "a", lambda turn: agenthost.ApprovalRequest("pay", {}, description="Pays."), default=True
    )

    assert items(alice.say(), "mcp_approval_request")[0]["description"] == "Pays."


def test_a_sync_generator_keeps_its_context_from_step_to_step(alice):
    step = ContextVar("step", default="outside")

    def agent(turn):
        token = step.set("inside")
        yield "Now "
        yield f"{step.get()} "
        step.reset(token)
        yield f"{step.get()} {agenthost.current_turn().user_id}"

    agenthost.register("a", agent, default=True)

    assert text(alice.say()) == "Now inside outside alice"
