"""A session's page: revealing it, its transcript and its checkpoints."""

import re

import pytest

import agenthost
from agenthost.admin import contents, items, lineage, outline, sessions
from agenthost.models import Grant
from checkpoints_app import liveness
from sessions_app.models import EndUser, Item, Session
from tests.support.admin import SECRET, audited, operator, path_of, words
from tests.support.agents import gated, recall
from tests.support.client import answer
from tests.support.database import content, prune_now, rows


def opened(client, *, reveal=True, **query):
    """The newest session's page."""
    ids = {"session_id": rows(Session)[-1].id}
    if reveal:
        client.post(path_of("session_reveal", ids), {"reason": "Checking."})
    return client.get(path_of("session", ids, **query))


def hold(admin):
    admin.post(path_of("user_hold", {"user_id": rows(EndUser)[0].id}), {"reason": "A dispute."})


@pytest.fixture
def stepper():
    @agenthost.agent("stepper", default=True)
    async def run(turn):
        for label in ("middle", "end"):
            await turn.checkpoints.save({"said": turn.text}, label=f"{turn.text} {label}")
        yield "Done."


def test_a_reveal_needs_a_reason_and_is_audited(ours, admin):
    path = path_of("session_reveal", ours.ids)
    assert "This field is required" in words(admin.post(path, {"reason": "  "}))
    assert SECRET not in admin.get(path_of("session", ours.ids)).text
    assert f"{SECRET} message" in words(admin.post(path, {"reason": "Ticket 7"}, follow=True))
    [entry] = audited("reveal")
    about = (entry.actor, entry.tenant, entry.subject, entry.details, bytes(entry.reason))
    details = {"session": ours.session_id, "agent": "ours-agent"}
    assert about == ("operator:root", "ours", ours.user_id, details, b"Ticket 7")


def test_a_reveal_covers_one_session_for_one_operator_while_they_have_the_role(ours, theirs, admin):
    ann, page = operator("ann", "auditor"), path_of("session", ours.ids)
    ann.post(path_of("session_reveal", ours.ids), {"reason": "Checking."})
    assert SECRET in ann.get(page).text
    assert SECRET not in ann.get(path_of("session", theirs.ids)).text
    assert SECRET not in admin.get(page).text
    Grant.objects.filter(account__username="ann").update(role="viewer")
    assert SECRET not in ann.get(page).text


def test_a_reveal_runs_out(ours, admin, monkeypatch):
    monkeypatch.setattr(sessions, "REVEAL_MINUTES", 0)
    page = admin.post(path_of("session_reveal", ours.ids), {"reason": "Checking."}, follow=True)
    assert "metadata only" in words(page)
    assert SECRET not in page.text


def test_each_branch_is_read_in_one_piece_and_a_failure_starts_none(alice, admin):
    recall()
    root = alice.say("root")
    alice.say("fail", after=root)
    left = alice.say("left", after=root)
    right = alice.say("right", after=root)
    alice.say("leftmost", after=left)
    alice.say("rightmost", after=right)
    page = words(opened(admin))
    assert f"a-recall/u-alice/c-{rows(Session)[0].key}" in page
    assert "6 turns in 2 branches" in page
    order = re.findall(r"(?<=User supplied by the client )\w+|Branch \d, from turn \d|agent_error", page)
    assert order == [
        "root",
        "fail",
        "agent_error",
        "left",
        "leftmost",
        "Branch 2, from turn 1",
        "right",
        "rightmost",
    ]


def test_a_search_for_a_response_opens_the_page_that_has_it(alice, admin, monkeypatch):
    monkeypatch.setattr(outline, "TURNS_PER_PAGE", 2)
    recall()
    ids = [alice.say(conversation="long")["id"] for _ in range(5)]
    page = words(admin.get(path_of("search", s=ids[3]), follow=True))
    assert [response_id in page for response_id in ids] == [False, False, True, True, False]
    assert "Page 2 of 3" in page


def test_every_kind_of_item_is_readable_and_a_clients_tool_name_is_content(alice, admin):
    @agenthost.agent("asker", default=True)
    async def asker(turn):
        if turn.answers:
            yield agenthost.ToolCall("book", {}, error="Sold out")
            yield agenthost.ConsentRequest("https://consent.example/start")
        else:
            yield agenthost.Question("Which day?")

    parts = [
        {"type": "input_image", "image_url": "https://images.example/cat.png"},
        {"type": "input_file", "filename": "cv.pdf", "file_data": "AAAA"},
    ]
    history = [
        {"role": "developer", "content": "Be brief"},
        {"role": "assistant", "content": [{"type": "refusal", "refusal": "I cannot"}]},
        {"type": "function_call", "call_id": "c1", "name": SECRET, "arguments": "[" * 5000},
        {
            "type": "function_call_output",
            "call_id": "c1",
            "output": [{"type": "input_text", "text": "Sunny"}],
        },
        {"role": "user", "content": "x" * items.BATCHED_BYTES},
        {"role": "user", "content": parts},
    ]
    asked = alice.say(history)
    alice.say(answer(asked, "Monday"), after=asked)
    assert SECRET not in opened(admin, reveal=False).text
    page = opened(admin)
    assert "images.example" not in page.text
    assert len(page.content) < items.BATCHED_BYTES
    for part in (
        "Developer supplied by the client Be brief",
        "It did not happen in this turn. I cannot",
        f"Claimed client function {SECRET}",
        "Function result supplied by the client Output Sunny",
        f"Read the other {items.BATCHED_BYTES - contents.MAX_CHARACTERS:,} characters",
        "User supplied by the client [image] sent as a link",
        "[file] cv.pdf, 3 bytes",
        "Question answered",
        "produced by the host Which day?",
        "Answer supplied by the client Output Monday",
        "Tool call book failed",
        "Error Sold out",
        "Consent link https://consent.example/start",
    ):
        assert part in words(page)


def test_a_deleted_message_is_gone_unless_a_hold_keeps_it(alice, admin):
    recall()
    alice.say("first secret", conversation="talk")
    alice.say("second secret", conversation="talk")
    first, second = rows(Item, source="client")
    alice.http.delete(f"/conversations/talk/items/{first.public_id}")
    hold(admin)
    alice.http.delete(f"/conversations/talk/items/{second.public_id}")
    page = words(opened(admin))
    assert "client first secret" not in page
    assert "Deleted by the user, and kept under a legal hold. second secret" in page


def test_the_lineage_says_why_each_checkpoint_is_kept_and_links_across_pruned_ones(alice, admin, stepper):
    def label_of(dot):
        return content(dot.checkpoint, "label").decode()

    def drawn():
        dots = opened(admin, reveal=False).context["lineage"].dots
        labels = {f"M{dot.x} {dot.y}C": label_of(dot) for dot in dots}
        above = [
            next((labels[start] for start in labels if dot.edge.startswith(start)), None) for dot in dots
        ]
        return [(label_of(dot), up, dot.reason) for dot, up in zip(dots, above, strict=True)]

    root = alice.say("root")
    alice.say("left", after=root)
    prune_now()
    alice.say("right", after=root)
    assert drawn() == [
        ("root end", None, liveness.ENDS_A_TURN),
        ("left end", "root end", liveness.ENDS_A_TURN),
        ("right middle", "root end", lineage.OBSOLETE),
        ("right end", "right middle", liveness.ENDS_A_TURN),
    ]
    assert "2 pruned" in words(opened(admin, reveal=False))
    hold(admin)
    assert drawn()[2] == ("right middle", "root end", liveness.HELD)


def test_a_running_turn_and_an_empty_conversation_have_pages(alice, admin):
    alice.http.post("/conversations", json={})
    assert "No turns yet" in words(opened(admin))
    gate = gated()
    alice.say(model="gated", background=True)
    assert gate.entered.acquire(timeout=60)
    assert "Turn 1 in progress background" in words(opened(admin))
    gate.open.set()
