"""A conversation's turns, undoing them, and the other routes that the chat page needs."""

import json
from contextvars import copy_context
from unittest.mock import ANY

import httpx
import pytest

from agenthost import Identity
from agenthost.api import markdown
from agenthost.resources import conversation_turns
from agenthost.resources.conversations import Address
from agenthost.resources.paging import Page
from sessions_app.models import Approval, EndUser
from tests.governance.people import command, exported
from tests.support import agents
from tests.support.client import decide, ok, refusal, text
from tests.support.database import rows


def turns(caller, conversation="c", **query):
    return caller.get(f"/conversations/{conversation}/turns", **{"order": "asc", **query})["data"]


def undo(caller, response, conversation="c"):
    return caller.http.post(f"/conversations/{conversation}/turns/{response['id']}/undo")


def said(listed):
    return [item["content"][0]["text"] for turn in listed for item in turn["input"]]


def test_turns_that_failed_are_listed_and_branches_and_deleted_ones_are_not(alice):
    agents.recall()
    first, failed, gone, last = (alice.say(one, conversation="c") for one in ("a", "fail", "gone", "b"))
    alice.say("branch", after=first)
    ok(alice.http.delete(f"/responses/{gone['id']}"))

    listed = turns(alice)
    assert said(listed) == ["a", "fail", "b"]
    assert [(turn["status"], turn["error"]) for turn in listed[:2]] == [
        ("completed", None),
        ("failed", failed["error"]),
    ]
    assert listed[2]["output"] == last["output"]
    assert said(turns(alice, after=gone["id"], order="desc", limit=1)) == ["fail"]
    assert refusal(alice.http.get("/conversations/c/turns?after=x")) == (400, "invalid_value")


def test_a_running_turn_is_listed_and_cannot_be_undone(alice):
    gate = agents.gated()
    running = alice.say("go", model="gated", conversation="c", background=True)
    assert gate.entered.acquire(timeout=60)

    assert [(turn["status"], turn["output"]) for turn in turns(alice)] == [("in_progress", [])]
    assert refusal(undo(alice, running)) == (400, "conversation_locked")
    gate.open.set()


@pytest.mark.parametrize(("how", "outcome"), [("fail early", "unknown"), ("fail late", "completed")])
def test_an_approval_shows_its_recorded_end_and_cannot_be_undone(alice, how, outcome):
    agents.payer()
    asked = alice.say("5", model="payer", conversation="c")
    paid = alice.say(decide(asked), conversation="c", instructions=how)
    alice.say("later", conversation="c")

    listed = turns(alice)
    expected = {"status": "approved", "outcome": outcome, "next_response_id": paid["id"]}
    assert listed[0]["pauses"][0].items() >= expected.items()
    assert [turn["can_undo"] for turn in listed] == [False, False, True]
    assert [refusal(undo(alice, one)) for one in (asked, paid)] == [(400, "cannot_undo")] * 2


def test_after_an_undo_the_conversation_goes_on_from_the_state_before(alice):
    agents.recall()
    first, second, _ = (alice.say(one, conversation="c") for one in "abc")

    ok(undo(alice, second))
    assert refusal(undo(alice, second)) == (404, "not_found")
    assert json.loads(text(alice.say("d", conversation="c"))) == {"heard": ["a"], "count": 2}
    assert said(turns(alice)) == ["a", "d"]
    assert len(alice.get("/conversations/c/items")["data"]) == 4
    assert alice.get(f"/responses/{second['id']}") == second
    assert len(alice.get(f"/responses/{second['id']}/input_items")["data"]) == 3

    ok(undo(alice, first))
    assert json.loads(text(alice.say("e", conversation="c"))) == {"heard": [], "count": 1}


def test_an_undo_closes_the_users_own_approvals_and_waits_for_a_reviewers(alice):
    agents.payer()
    agents.payer("desk", reviewed=["pay"])
    own = alice.say("5", model="payer", conversation="c")
    reviewed = alice.say("5", model="desk", conversation="d")

    ok(undo(alice, own))
    assert refusal(undo(alice, reviewed, "d")) == (400, "approval_awaits_reviewer")
    assert sorted(row.status for row in rows(Approval)) == ["abandoned", "pending"]
    assert alice.post(decide(own), model="payer").status_code == 400


def test_a_replayed_chat_lists_its_newest_branch_and_can_be_undone(alice):
    agents.recall()
    chat = [{"role": "user", "content": "a"}]
    chat.append(ok(alice.http.post("/chat/completions", json={"messages": chat}))["choices"][0]["message"])
    for message in "bc":
        ok(
            alice.http.post(
                "/chat/completions", json={"messages": [*chat, {"role": "user", "content": message}]}
            )
        )
    key = alice.get("/conversations")["first_id"]
    assert said(turns(alice, key)) == ["a", "c"]

    ok(undo(alice, turns(alice, key)[1], key))
    alice.say("d", conversation=key)
    assert said(turns(alice, key)) == ["a", "d"]


def test_an_approval_that_was_used_on_a_branch_cannot_be_undone(alice):
    seen = agents.payer()
    asked = alice.say("5", model="payer", conversation="c")
    alice.say(decide(asked), after=asked)

    assert refusal(undo(alice, asked)) == (400, "cannot_undo")
    assert seen.paid == [5]


def test_undoing_a_denial_does_not_open_its_approval_again(alice):
    seen = agents.payer()
    asked = alice.say("5", model="payer", conversation="c")
    ok(undo(alice, alice.say("6", conversation="c")))

    assert alice.post(decide(asked), conversation="c").status_code == 400
    assert seen.paid == []


def test_an_undone_turn_stays_in_a_held_users_export(alice):
    agents.recall()
    turn = alice.say("some evidence", conversation="c")
    command("hold", "add", "--user", "alice", "--reason", "A lawsuit")
    ok(undo(alice, turn))
    command("prune")

    assert "some evidence" in str(exported(rows(EndUser)[0].as_owner()))


@pytest.mark.sqlite_only
def test_a_decision_made_during_a_listing_comes_with_its_turn(alice, monkeypatch):
    agents.payer()
    undecided, described = [alice.say("5", model="payer", conversation="c")], conversation_turns._described

    def after_a_decision(*arguments):
        if undecided:
            alice.say(decide(undecided.pop()), conversation="c")
        return described(*arguments)

    monkeypatch.setattr(conversation_turns, "_described", after_a_decision)
    address = Address(Identity(user_id="alice"), "c", None)
    decided, asked = copy_context().run(conversation_turns.list_turns, address, Page()).rows
    assert asked["pauses"][0]["next_response_id"] == decided["id"]


def test_a_conversation_is_deleted_with_its_own_uploads_only_on_request(alice):
    agents.recall()
    ids = {
        name: ok(alice.http.post("/files", files={"file": (name, b"hi")}, data={"purpose": "user_data"}))[
            "id"
        ]
        for name in ("undone", "own", "shared", "kept", "unused")
    }
    for key, name in (("c", "own"), ("c", "shared"), ("d", "shared"), ("e", "kept"), ("c", "undone")):
        message = {"role": "user", "content": [{"type": "input_file", "file_id": ids[name]}]}
        last = alice.say([message], conversation=key)
    ok(undo(alice, last))

    ok(alice.http.delete("/conversations/c?uploads=true"))
    ok(alice.http.delete("/conversations/e"))
    assert {file["filename"] for file in alice.get("/files")["data"]} == {"shared", "kept", "unused"}


@pytest.mark.sqlite_only
def test_markdown_has_limits_and_leaves_out_a_text_that_costs_too_much(alice, monkeypatch):
    monkeypatch.setattr(markdown, "MAX_SECONDS", 600)
    for body in ({}, {"texts": [1]}, {"texts": ["a" * 100_001]}):
        assert refusal(alice.http.post("/markdown", json=body)) == (400, "invalid_value")
    table = "|a" * 200 + "\n" + "|-" * 200 + "\n" + "x\n" * 200
    references = f"[a]: https://example.com/{'x' * 1000}\n\n" + "[a] " * 200
    texts = [table, "*" * 30_000, references, "*a*", "a:" * 30_000]

    html = ok(alice.http.post("/markdown", json={"texts": texts}))["html"]
    assert html == [None, None, ANY, "<p><em>a</em></p>\n", None]
    assert "<a" not in html[2]


@pytest.mark.sqlite_only
@pytest.mark.usefixtures("busy_process")
def test_rendering_counts_against_its_users_share_and_no_others(alice, bob, settings):
    settings.AGENTHOST_USER_BYTES_PER_SECOND, settings.AGENTHOST_ROOM_SECONDS = 100, 0.01
    body = {"texts": ["*a* " * 500]}
    assert [user.http.post("/markdown", json=body).status_code for user in (alice, alice, bob)] == [
        200,
        429,
        200,
    ]


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    ("mode", "identity", "has_chat"),
    [("local", "", True), ("local", "api_key", False), ("hosted", "", False), ("hosted", "platform", False)],
)
def test_the_chat_is_served_only_where_a_typed_name_is_trusted(api, settings, mode, identity, has_chat):
    agents.recall()
    settings.AGENTHOST_MODE, settings.AGENTHOST_IDENTITY = mode, identity
    with httpx.Client(base_url=api.url, trust_env=False) as client:
        home, page = client.get("/"), client.get("/chat")
        replies = [page, client.get("/chat/chat.js"), client.post("/chat/session")]
        described = client.get("/docs/openapi.json").text

    assert {reply.status_code for reply in replies} == {200 if has_chat else 404}
    assert [f'href="{link}"' in home.text for link in ("chat", "docs", "admin/")] == [has_chat, True, True]
    assert ("default-src 'none'" in page.headers.get("content-security-policy", "")) == has_chat
    assert ('"model":"recall"' in described) == (mode == "local")
