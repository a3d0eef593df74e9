"""A transcript says only what the host knows, and leaves nothing out without saying so."""

import base64
import html
import json
import re

import pytest

import agenthost
from agenthost.admin import contents, endings, items
from agenthost.protocol.response import Failure
from agenthost.runtime import failures
from sessions_app.models import Action, Item, Turn
from tests.admin.test_sessions import opened
from tests.support.admin import words
from tests.support.agents import gated, recall
from tests.support.client import ok
from tests.support.database import change, rows, write_content
from tests.support.files import upload

PHOTO = "data:image/jpeg;base64," + base64.b64encode(bytes(450 * 1024)).decode()
UNDONE = "What it did was not undone:"
REMEMBERED = "Changed the agent's memory of this person."


def message(*parts):
    return [{"role": "user", "content": list(parts)}]


def said(text):
    return {"type": "input_text", "text": text}


def followed(admin, page, link):
    return admin.get(html.unescape(re.search(rf'href="([^"]*)">{link}', page.text)[1]))


@pytest.fixture
def doer():
    """Does what each word of the message says."""

    @agenthost.agent("doer", default=True)
    async def run(turn):
        for word in turn.text.split():
            if word == "pay":
                yield agenthost.ToolCall("pay", {"amount": 5}, "Paid.")
            elif word == "unreported":
                async with turn.action("wire"):
                    pass
            elif word == "remember":
                await turn.memory.put("likes", "tea")
            elif word == "forget":
                await turn.memory.delete("likes")
            elif word == "fail":
                raise RuntimeError
            elif word in ("max_output_tokens", "content_filter"):
                yield agenthost.Incomplete(word)
            elif word == "consent":
                yield agenthost.ConsentRequest("https://consent.example/start")


@pytest.mark.parametrize("store", [True, False])
def test_a_failed_turn_shows_the_tools_that_it_ran_and_that_it_wrote_memory(alice, admin, doer, store):
    alice.say("nothing", conversation="c")
    alice.say("pay pay remember fail", conversation="c", store=store)
    page = words(opened(admin, reveal=False))
    assert "changed no state" not in page
    assert "The agent raised an exception." in page
    assert f"{UNDONE} Called pay 2 times completed {REMEMBERED}" in page
    assert page.count(REMEMBERED) == 1


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    ("text", "store", "told"),
    [
        ("fail", True, "No tool call is on record. The host cannot see what else the agent's code did."),
        ("forget fail", True, f"{UNDONE} {REMEMBERED}"),
        ("pay", False, f"later turns go on without its messages and session state. {UNDONE} Called pay"),
        ("unreported remember", True, f"What it did: Called wire completed {REMEMBERED}"),
        (
            "pay max_output_tokens",
            True,
            "limit of tokens, so the answer is cut short. What it did: Called pay",
        ),
        ("content_filter", True, "A content filter stopped the model"),
        ("consent", True, "It stopped to ask for the person's consent."),
    ],
)
def test_each_kind_of_ending_is_told_in_words(alice, admin, doer, text, store, told):
    alice.say("nothing", conversation="c")
    alice.say(text, conversation="c", store=store)
    assert told in words(opened(admin, reveal=False))


@pytest.mark.sqlite_only
def test_a_call_is_told_once_and_one_of_unknown_outcome_may_have_taken_effect(alice, admin, doer):
    alice.say("pay", conversation="c")
    assert "Called" not in words(opened(admin, reveal=False))
    alice.say("unreported fail", conversation="c")
    change(Action, {"outcome": "unknown", "finished_at": None}, tool="wire")
    assert "Called wire unknown The host never learned how it ended" in words(opened(admin, reveal=False))


def test_a_turn_shows_what_it_has_done_while_it_runs_and_once_it_is_cancelled(alice, admin):
    gate = gated()
    running = alice.say(model="gated", background=True)
    assert gate.entered.acquire(timeout=60)
    change(Turn, {"changed_memory": True})
    assert f"What it has done so far: {REMEMBERED}" in words(opened(admin, reveal=False))
    ok(alice.http.post(f"/responses/{running['id']}/cancel"))
    alice.wait(running)
    page = words(opened(admin, reveal=False))
    assert "It was cancelled before it ended." in page
    assert f"{UNDONE} {REMEMBERED}" in page


@pytest.mark.sqlite_only
def test_each_cause_of_a_failure_has_words_of_its_own():
    causes = {one.cause for one in vars(failures).values() if isinstance(one, Failure)}
    assert causes <= set(endings._CAUSES)


def test_a_message_with_a_photo_keeps_its_text(alice, admin):
    recall()
    alice.say(message(said("Is this mine?"), {"type": "input_image", "image_url": PHOTO}, said("Thanks.")))
    hidden = words(opened(admin, reveal=False))
    assert ("User supplied by the client" in hidden, "Is this mine?" in hidden) == (True, False)
    page = opened(admin)
    assert "Is this mine? [image] image/jpeg, 450.0 KB See it on this turn's page Thanks." in words(page)
    assert len(page.content) < 100_000
    assert f'<img src="{PHOTO}"' in followed(admin, page, "See it").text


@pytest.mark.sqlite_only
def test_what_a_page_has_no_room_for_is_on_its_turns_own_page(alice, admin, settings):
    recall()
    alice.say("y" * contents.MAX_CHARACTERS + " the very end", conversation="c")
    alice.say("z" * items.BATCHED_BYTES + " the other end", conversation="c")
    settings.AGENTHOST_MAX_HISTORY_BYTES = items.BATCHED_BYTES
    page = opened(admin)
    assert " the very end</p>" in followed(admin, page, "Read the other 13 characters").text
    assert " the other end</p>" in followed(admin, page, "This page has no room for it").text


@pytest.mark.sqlite_only
def test_no_part_or_field_of_an_item_is_dropped(alice, admin):
    @agenthost.agent("citer", default=True)
    async def run(turn):
        yield agenthost.Commentary("Looking.")
        yield "It is so."
        yield agenthost.Citation("https://source.example/a", "The source")
        yield agenthost.ApprovalRequest("pay", {}, description="Pays the bill", server_label="bank")

    call = {"type": "mcp_call", "name": "look", "arguments": '{"to": "ann", "to": "eve", "sum": 5.10}'}
    items_ = [
        {**call, "attachments": [{"type": "input_file", "filename": "bill.pdf", "file_data": "AAAA"}]},
        {"role": "assistant", "content": "I was say", "status": "incomplete"},
        *message(*(said(f"part {number}.") for number in range(1000))),
    ]
    alice.say("first", conversation="c")
    ok(alice.http.post("/conversations/c/items", json={"items": items_}))
    sound = {"type": "input_audio", "input_audio": {"data": "AAAAAAAA", "format": "wav"}}
    [first, *_] = rows(Item)
    novel = {"type": "message", "role": "user", "content": [sound, {"type": "hologram", "depth": 3}]}
    write_content(Item, "body", lambda _: json.dumps(novel).encode(), id=first.id)
    page = words(opened(admin))
    parts = [
        '[audio] wav, 6 bytes {"type": "hologram", "depth": 3}',
        "Said along the way, and not as the answer. Looking.",
        "Sources The source https://source.example/a",
        "Server bank",
        "Description Pays the bill",
        call["arguments"],
        "[file] bill.pdf",
        "part 0. part 1.",
        "part 999.",
    ]
    assert [part for part in parts if part not in page] == []

    write_content(Item, "body", lambda _: b'{"type": "web_search_call", "query": "teapots"}', id=first.id)
    assert re.search("web search call .* Query teapots", words(opened(admin)), re.IGNORECASE)


@pytest.mark.sqlite_only
def test_every_file_that_a_message_names_is_listed_or_said_to_be_gone(alice, admin):
    recall()
    ids = [upload(alice, b"text", f"note-{number}.txt") for number in range(22)]
    alice.say(message(*({"type": "input_file", "file_id": file_id} for file_id in ids)))
    ok(alice.http.delete(f"/files/{ids[0]}"))
    page = words(opened(admin))
    assert [number for number in range(22) if f"note-{number}.txt" not in page] == [0]
    assert f"It names 1 file that is not stored or cannot be read: {ids[0]}" in page
