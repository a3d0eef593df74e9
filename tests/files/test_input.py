"""A file's id in a request."""

import asyncio
import json
from datetime import timedelta

import pytest

import agenthost
from agenthost.runtime import stored
from sessions_app import clock
from sessions_app.models import Item, StoredFile
from tests.support import chat
from tests.support.client import answer, ok, refusal, text
from tests.support.database import change, everything_stored, write_content
from tests.support.servers import wait_until
from tests.support.sockets import connected
from tests.support.turn_files import PDF, PNG, delete, encoded, upload, with_files

INLINE = {
    "type": "input_file",
    "filename": "may.pdf",
    "file_data": f"data:application/pdf;base64,{encoded(PDF)}",
}
GONE = {"type": "input_text", "text": "[This file has been deleted.]"}


@pytest.fixture
def turns(api):
    """The turns of an agent that counts them, and keeps what it is sent in its state."""
    seen = []

    @agenthost.agent("reader", default=True)
    async def reader(turn):
        seen.append(turn)
        turn.state["count"] = turn.state.get("count", 0) + 1
        turn.state.setdefault("input", []).extend(turn.input)
        yield agenthost.FunctionCall("scan", {}) if turn.text == "scan" else f"Turn {turn.state['count']}."

    return seen


def last_part(item):
    return (item.get("content") or item["output"])[-1]


def test_an_id_works_wherever_data_does(alice, turns):
    file = upload(alice)
    message, part = with_files("Look.", file), {"type": "input_file", "file_id": file}
    asked = alice.say("scan")

    response = alice.say([message])
    alice.say([message], store=False)
    alice.wait(alice.say([message], background=True))
    alice.say(answer(asked, [part]), after=asked)
    chat.reply_to(alice, [chat.user([{"type": "file", "file": {"file_id": file}}])])
    agenthost.run("reader", [message], user="alice")
    with connected(alice) as socket:
        socket.say([message], store=False)

    assert [last_part(turn.input[-1]) for turn in turns[1:]] == [INLINE] * 7
    assert turns[-1].files == [agenthost.File("may.pdf", PDF, "application/pdf")]
    assert last_part(alice.get(f"/responses/{response['id']}/input_items")["data"][0]) == part


def test_a_posted_item_gives_its_file_to_later_turns_until_it_is_deleted(alice, turns):
    file = upload(alice)
    key = ok(alice.http.post("/conversations", json={"items": [with_files("Look.", file)]}))["id"]
    alice.say(conversation=key)
    delete(alice, file)

    assert text(alice.say(conversation=key)) == "Turn 1."
    assert [last_part(turn.history[0]) for turn in turns] == [INLINE, GONE]


def test_an_empty_files_name_leaves_the_state_when_it_is_deleted(alice, turns):
    file = upload(alice, data=b"")
    alice.say([with_files("Look.", file)], conversation="c")
    delete(alice, file)

    assert text(alice.say(conversation="c")) == "Turn 1."
    assert b"may.pdf" not in everything_stored()


def test_an_expired_file_leaves_the_state_before_any_prune(alice, turns):
    alice.say([with_files("Look.", upload(alice))], conversation="c")
    change(StoredFile, {"expires_at": clock.now() - timedelta(seconds=1)})

    assert [text(alice.say(conversation="c")) for _ in range(2)] == ["Turn 1.", "Turn 2."]
    assert encoded(PDF).encode() not in everything_stored()


def test_another_users_id_is_refused_as_a_missing_one_is(alice, bob, turns):
    deleted, foreign = upload(alice), upload(bob)
    delete(alice, deleted)
    replies = []
    for file in (foreign, deleted, "file-" + "0" * 32, "file-AtTheModelService", "\0"):
        message = with_files("Look.", image=file)
        message["content"][-1]["image_url"] = "https://example.com/a.png"
        replies += [
            alice.post([message]).json(),
            alice.post([with_files("Look.", file)], background=True, conversation="c").json(),
        ]
        posted = alice.http.post("/conversations", json={"items": [message]})
        compacted = alice.http.post("/responses/compact", json={"model": "reader", "input": [message]})
        assert refusal(posted) == refusal(compacted) == (400, "file_not_found")

    assert replies == [replies[0]] * 10
    assert (replies[0]["error"]["code"], replies[0]["error"]["param"], turns) == (
        "file_not_found",
        "input[0]",
        [],
    )


def test_another_users_id_in_a_replayed_history_gives_the_agent_nothing(alice, bob, turns):
    alice.say(
        [with_files("Look.", upload(bob)), {"role": "assistant", "content": "Seen."}, with_files("So?")]
    )

    assert last_part(turns[0].input[0]) == GONE


def test_a_replay_continues_its_session_before_and_after_a_deletion(alice, turns):
    file, messages = upload(alice), []
    for content in ("one", [{"type": "file", "file": {"file_id": file}}], "three"):
        messages += [chat.user(content), chat.reply_to(alice, [*messages, chat.user(content)])]
    assert messages[-1]["content"] == "Turn 3."

    delete(alice, file)

    assert chat.reply_to(alice, [*messages, chat.user("four")])["content"] == "Turn 2."
    assert (len(turns[-1].input), len(turns[-1].missed), last_part(turns[-1].history[2])) == (1, 4, GONE)
    assert encoded(PDF).encode() not in everything_stored()


def test_a_retry_gets_its_response_after_the_file_has_gone(alice, turns):
    file = upload(alice)
    alice.http.headers["idempotency-key"] = "once"
    first = alice.say([with_files("Look.", file)])
    delete(alice, file)

    assert alice.say([with_files("Look.", file)])["id"] == first["id"]


def test_deleting_a_file_stops_the_turn_that_is_reading_it(alice):
    @agenthost.agent("slow", default=True)
    async def slow(turn):
        await turn.checkpoints.save(turn.input)
        yield "Saved."
        await asyncio.Event().wait()

    file = upload(alice)
    running = alice.say([with_files("Look.", file)], background=True)
    wait_until(lambda: encoded(PDF).encode() in everything_stored())
    delete(alice, file)

    assert alice.wait(running)["status"] == "cancelled"
    assert encoded(PDF).encode() not in everything_stored()


def test_files_that_no_turn_can_hold_are_refused(alice, turns, settings):
    small, large = upload(alice, data=b"x" * 2000), upload(alice, data=b"x" * 4000)
    settings.AGENTHOST_MAX_BODY_BYTES, settings.AGENTHOST_MAX_HISTORY_BYTES = 4000, 5000

    assert alice.refusal([with_files("Look.", large)]) == (413, "file_too_large")
    assert alice.refusal([with_files("Look.", small)] * 2) == (413, "file_too_large")
    assert alice.refusal([with_files("Look.", image=small)]) == (400, "invalid_value")
    alice.say([with_files("Look.", small)], conversation="c")
    assert alice.refusal([with_files("Again.", small)], conversation="c") == (400, "context_length_exceeded")


def test_a_history_that_is_read_late_has_its_files(alice, turns, monkeypatch):
    monkeypatch.setattr("agenthost.runtime.history.READ_AT_ONCE_BYTES", 0)
    alice.say(after=alice.say([with_files("Look.", image=upload(alice, "a.png", PNG))]))

    url = f"data:image/png;base64,{encoded(PNG)}"
    assert last_part(turns[1].history[0]) == {"type": "input_image", "detail": "auto", "image_url": url}


def test_a_stored_id_of_the_model_service_is_still_given_to_the_agent(alice, turns):
    first = alice.say([{"id": "msg_1", **with_files("Look.")}])
    old = {"type": "message", "id": "msg_1", **with_files("Look.", "file-FromVersionOne")}
    write_content(Item, "body", lambda _: json.dumps(old).encode(), source=stored.Source.CLIENT)
    alice.say(after=first)

    assert turns[1].history[0] == old


@pytest.mark.parametrize("how", ["turn", "item"])
def test_a_draft_expires_unless_a_message_names_it(alice, turns, how):
    sent, unsent = (alice.sdk.files.create(file=("may.pdf", PDF), purpose="draft") for _ in range(2))
    items = [{"role": "user", "content": [{"type": "input_file", "file_id": sent.id}]}]

    if how == "turn":
        alice.say(items)
    else:
        alice.sdk.conversations.create(items=items)

    assert {
        file.id: (file.purpose, file.expires_at) for file in alice.sdk.files.list(purpose="user_data")
    } == {
        sent.id: ("user_data", None),
        unsent.id: ("user_data", unsent.created_at + 7 * 86_400),
    }
    assert [file.id for file in alice.sdk.files.list(purpose="draft")] == [unsent.id]
