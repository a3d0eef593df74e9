"""What a turn's steps hold, however it ends, and how much."""

import asyncio
import logging
import os
import threading

import pytest
from django.template import Context, Engine

import agenthost
from agenthost.agents import steps
from agenthost.logs import PlainFormatter
from agenthost.runtime import failures
from agenthost.runtime.run import Run
from agenthost.runtime.supervisor import supervisor
from sessions_app.models import SharedPrompt, Turn, TurnSteps
from tests.actions.record import outcomes
from tests.runtime.test_statements import count  # noqa: F401
from tests.steps.reading import attempts, errors, outline, record
from tests.support.database import everything_stored, raw_values, rows

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"


def serve(run, **options):
    agenthost.register("subject", run, default=True, **options)


def apologise(turn):
    with turn.model_call("m", instructions="a private instruction") as call:
        call.end(agenthost.Usage(5, 2), model="m-2026")
    try:
        with turn.action("look_up"):
            raise LookupError("a private detail")
    except LookupError:
        return "Sorry."


@pytest.mark.parametrize("background", [False, True])
def test_a_plain_agents_calls_are_kept_with_the_callers_trace_id(api, background, caplog):
    serve(apologise)
    caller = api.user("alice", headers={"traceparent": f"00-{TRACE}-00f067aa0ba902b7-00"})

    with caplog.at_level(logging.DEBUG):
        response = caller.wait(caller.say(background=background))

    found = record(response)
    assert outline(response) == [("model", "m", "completed"), ("tool", "look_up", "failed")]
    assert (found["trace_id"], found["instructions"]) == (TRACE, ["a private instruction"])
    assert (found["steps"][0]["answered_by"], found["steps"][0]["usage"]["input_tokens"]) == ("m-2026", 5)
    assert errors(response)[0].endswith("LookupError: a private detail\n")
    shown = [response, caller.get(f"/responses/{response['id']}/input_items"), caplog.text, raw_values()]
    assert "a private" not in str(shown)


@pytest.mark.sqlite_only
def test_the_trace_id_is_that_of_the_turns_span(alice, monkeypatch):
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider

    def run(turn):
        turn.model_call("m").end()
        return f"{trace.get_current_span().get_span_context().trace_id:032x}"

    serve(run)
    assert record(alice.say())["trace_id"] is None
    monkeypatch.setattr("agenthost.runtime.spans.tracer", TracerProvider().get_tracer("test"))
    response = alice.say()

    assert record(response)["trace_id"] == response["output"][0]["content"][0]["text"] != "0" * 32


def test_an_agent_that_raises_before_its_first_step_leaves_its_trace_id(api):
    serve(lambda turn: 1 / 0)

    response = api.user("alice", headers={"traceparent": f"00-{TRACE}-00f067aa0ba902b7-01"}).say()

    assert (outline(response), record(response)["trace_id"]) == ([], TRACE)


def test_an_unstored_turn_keeps_no_steps(alice):
    serve(apologise)

    assert alice.say(store=False)["status"] == "completed"

    assert outcomes() == [("look_up", "failed")]
    assert b"a private" not in everything_stored()


@pytest.mark.parametrize("instructions", ["Be brief.", "Be brief. " * 1000], ids=["short", "long"])
def test_steps_cost_one_statement_and_a_turn_without_any_has_no_row(alice, count, instructions):  # noqa: F811
    async def run(turn):
        for _ in range(int(turn.text)):
            turn.model_call("m", instructions=instructions).end()
        return "Done."

    def cost(calls):
        return count(lambda: alice.say(calls, conversation="c"))

    serve(run)
    alice.say("1", conversation="c")

    assert cost("20") - cost("0") == 1
    assert len(rows(TurnSteps)) == 2


def test_long_instructions_are_stored_once_for_a_session(alice):
    instructions = os.urandom(10_000).hex()

    async def run(turn):
        for _ in range(3):
            turn.model_call("m", instructions=instructions).end()
        return "Done."

    serve(run)
    responses = [alice.say(conversation="c") for _ in range(3)]

    assert [record(one)["instructions"] for one in responses] == [[instructions]] * 3
    assert len(rows(SharedPrompt)) == 1
    assert max(len(row.body) for row in rows(TurnSteps)) < 1000


@pytest.mark.sqlite_only
def test_steps_are_bounded_and_a_late_failure_is_still_kept(alice):
    async def run(turn):
        for number in range(1000):
            turn.model_call("\ud800\0" * 500, instructions=f"{number} " + "word " * 20_000).end()
        for _ in range(100):
            try:
                with turn.model_call("late"):
                    raise LookupError("start " + "\ud800" * 100_000 + " end")
            except LookupError:
                pass
        return "Done."

    serve(run)
    found = record(alice.say())

    late = [step["error"] for step in found["steps"] if step["name"] == "late"]
    assert len(late) == steps.MAX_LATE_FAILURES
    assert len(found["steps"]) + found["omitted"] == 1100
    assert len(found["steps"]) == steps.MAX_STEPS + steps.MAX_LATE_FAILURES
    assert all("LookupError: start" in one and one.endswith(" end\n") for one in late)
    assert len(str(found)) < 800_000


@pytest.mark.sqlite_only
def test_a_turn_that_times_out_shows_where_it_hung(alice):
    async def hang():
        await asyncio.Event().wait()

    async def run(turn):
        with turn.model_call("m"):
            await hang()

    serve(run, time_limit=0.5)
    response = alice.say()

    assert response["error"]["cause"] == "time_limit"
    assert outline(response) == [("model", "m", "unknown")]
    assert ", in hang\n" in record(response)["exception"]


@pytest.fixture
def waiting(alice):
    """A background turn whose tool is running, and which raises once it is stopped."""
    reached, committed = threading.Event(), threading.Event()

    async def run(turn):
        try:
            async with turn.action("wait"):
                reached.set()
                await asyncio.Event().wait()
        finally:
            raise RuntimeError("a private detail")

    def note_end(supervisor_run):
        supervisor_run.result.add_done_callback(lambda _: committed.set())
        return execute(supervisor_run)

    execute = Run.execute
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Run, "execute", note_end)
        serve(run)
        response = alice.say(background=True, conversation="c")
        assert reached.wait(60)
        yield response, committed


def test_a_cancelled_turn_keeps_its_steps_and_what_its_agent_raised(alice, waiting):
    response, _ = waiting

    alice.http.post(f"/responses/{response['id']}/cancel")

    assert outline(response) == [("tool", "wait", "unknown")]
    assert record(response)["exception"].endswith("RuntimeError: a private detail\n")


def test_a_turn_that_a_shutdown_hands_to_another_worker_has_the_steps_of_both_attempts(alice):
    names = iter(["first", "second"])

    async def run(turn):
        turn.model_call(name := next(names)).end()
        if name == "first":
            [row] = await asyncio.to_thread(rows, Turn)
            supervisor().run_with(row.lease).stop(failures.SHUTDOWN)
            await asyncio.Event().wait()
        return "Done."

    serve(run, resumable=True)
    response = alice.wait(alice.say(background=True))

    assert [[step["name"] for step in one["steps"]] for one in attempts(response)] == [["first"], ["second"]]


@pytest.mark.parametrize("path", ["/responses/{id}", "/conversations/c"])
def test_a_turn_that_is_deleted_while_it_runs_leaves_no_steps(alice, waiting, path):
    response, ended = waiting

    assert alice.http.delete(path.format_map(response)).status_code == 200

    assert ended.wait(60)
    assert rows(TurnSteps) == []


@pytest.mark.sqlite_only
def test_a_report_goes_to_the_call_that_has_ended_and_one_that_nobody_announced_is_a_step(alice):
    async def run(turn):
        started, reported = asyncio.Event(), asyncio.Event()

        async def slow():
            async with turn.action("look_up"):
                started.set()
                await reported.wait()
                raise LookupError("no such order")

        task = asyncio.create_task(slow())
        await started.wait()
        async with turn.action("look_up"):
            pass
        yield agenthost.ToolCall("look_up", {"order": 1}, "found")
        reported.set()
        await asyncio.wait([task])
        task.exception()
        yield agenthost.ToolCall("remote", {}, error="it is down")

    serve(run)
    response = alice.say()

    expected = [("look_up", "failed"), ("look_up", "completed"), ("remote", "failed")]
    assert outcomes() == [step[1:] for step in outline(response)] == expected
    assert [error.splitlines()[-1] for error in errors(response)] == [
        "LookupError: no such order",
        "it is down",
    ]


@pytest.mark.sqlite_only
def test_a_wrapper_that_raises_after_its_tool_is_one_failed_call(alice):
    def run(turn):
        with turn.action("pay"):
            with turn.action("pay"):
                pass
            raise LookupError("no receipt")

    serve(run)
    response = alice.say()

    assert outcomes() == [step[1:] for step in outline(response)] == [("pay", "failed")]
    assert "no receipt" in errors(response)[0]


@pytest.mark.sqlite_only
def test_a_wrapper_that_passes_on_its_second_calls_error_leaves_the_first_completed(alice):
    def run(turn):
        with turn.action("pay"):
            with turn.action("pay"):
                pass
            with turn.action("pay"):
                raise LookupError("no funds")

    serve(run)
    alice.say()

    assert outcomes() == [("pay", "completed"), ("pay", "failed")]


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    "misuse",
    [
        lambda turn: turn.model_call(None),
        lambda turn: turn.model_call("m", instructions=["Be brief."]),
        lambda turn: turn.model_call("m").end({"input_tokens": 1}),
        lambda turn: turn.action("pay").fail(404),
    ],
)
def test_a_wrong_type_fails_the_turn_whether_or_not_it_is_stored(alice, misuse):
    def run(turn):
        misuse(turn)
        return "Done."

    serve(run)

    assert [alice.say(store=store)["status"] for store in (True, False)] == ["failed"] * 2


class ServiceError(Exception):
    """Python 3.11 cannot format it, since looking for its notes raises KeyError."""

    def __getattr__(self, name):
        return {}[name]


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    "error",
    [ServiceError("it is down"), SyntaxError("it is down", ("rules", 1, "a", 5))],
    ids=["notes", "syntax"],
)
def test_an_exception_that_python_cannot_format_is_kept_and_stays_the_tools_own(alice, error, monkeypatch):
    def run(turn):
        with turn.action("look_up"):
            raise error

    logged = []
    monkeypatch.setattr("agenthost.runtime.telemetry.log_agent_error", lambda _, one: logged.append(one))
    serve(run)
    response = alice.say()

    assert (response["error"]["cause"], logged) == ("agent_error", [error])
    assert outcomes() == [("look_up", "failed")]
    for text in (errors(response)[0], PlainFormatter().formatException((type(error), error, None))):
        assert ", in run\n" in text
        assert f"{type(error).__name__}: it is down" in text


@pytest.mark.sqlite_only
def test_a_rendered_template_is_text_like_any_other(alice):
    rendered = Engine().from_string("Sell {{ what }}.").render(Context({"what": "tea"}))

    def run(turn):
        turn.model_call(rendered, instructions=rendered).end(model=5, error=rendered)
        return "Done."

    serve(run)
    response = alice.say()

    assert response["status"] == "completed"
    assert record(response)["instructions"] == errors(response) == ["Sell tea."]
