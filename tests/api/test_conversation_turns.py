"""A conversation's turns, undoing them, and the other routes that the chat page needs."""

import json

import httpx
import pytest

from agenthost.api.markdown import render
from sessions_app.models import Approval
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


@pytest.mark.sqlite_only
def test_markdown_has_limits_and_a_small_text_cannot_make_much_html(alice):
    for body in ({}, {"texts": [1]}, {"texts": ["a" * 100_001]}):
        assert refusal(alice.http.post("/markdown", json=body)) == (400, "invalid_value")
    table = "|a" * 200 + "\n" + "|-" * 200 + "\n" + "x\n" * 200
    references = f"[a]: https://example.com/{'x' * 1000}\n\n" + "[a] " * 200
    assert all(len(render(one)) < 5 * len(one) for one in (table, references))
    assert "<a" not in render("[" * 100 + "[a](https://example.com)")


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
