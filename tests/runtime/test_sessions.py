import json
from concurrent.futures import ThreadPoolExecutor

import pytest

import agenthost
from sessions_app.models import Item, Session, Turn
from tests.support import agents
from tests.support.client import answer, ok, refusal, text
from tests.support.database import content, everything_stored, rows


def view(response):
    return json.loads(text(response))


@pytest.fixture(autouse=True)
def seen():
    return agents.recall()


def test_a_chain_inherits_history_and_state_but_not_instructions(alice, seen):
    first = alice.say("one", instructions="be brief")
    second = alice.say("two", after=first)
    assert view(second) == {"heard": ["one"], "count": 2}
    assert [turn.instructions for turn in seen] == ["be brief", None]
    assert second["id"][:23] == first["id"][:23] and len(second["id"]) == 55


def test_two_branches_never_see_each_other(alice):
    root = alice.say("root")
    left, right = alice.say("left", after=root), alice.say("right", after=root)
    assert view(alice.say(after=left)) == {"heard": ["root", "left"], "count": 3}
    assert view(alice.say(after=right)) == {"heard": ["root", "right"], "count": 3}


def test_an_item_is_stored_once_however_long_the_chain(alice):
    last = None
    for number in range(10):
        last = alice.say(str(number), after=last)
    assert len(rows(Item)) == 20


def test_one_conversation_id_is_a_different_session_for_each_user_and_agent(alice, bob):
    agents.recall("other")
    alice.say("mine", conversation="c")
    assert view(bob.say(conversation="c"))["heard"] == []
    assert view(alice.say(conversation="c", model="other"))["heard"] == []
    assert view(alice.say(conversation={"id": "c"}))["heard"] == ["mine"]
    assert refusal(alice.http.get("/conversations/c")) == (400, "ambiguous_conversation")
    assert alice.get("/conversations/c", agent="other")["agent"] == "other"


def test_a_response_does_not_continue_under_another_agent(alice):
    agents.recall("other")
    previous = alice.say()["id"]
    assert alice.refusal(model="other", previous_response_id=previous) == (400, "previous_response_not_found")


def test_branching_from_a_conversation_leaves_its_head_alone(alice):
    first = alice.say("one", conversation="c")
    assert view(alice.say("aside", after=first))["heard"] == ["one"]
    assert view(alice.say(conversation="c")) == {"heard": ["one"], "count": 2}


def test_a_failed_turn_is_on_record_and_changes_nothing(alice):
    alice.say("one", conversation="c")
    failed = alice.say("fail", conversation="c")
    assert (failed["status"], failed["error"]["cause"]) == ("failed", "agent_error")
    assert alice.get(f"/responses/{failed['id']}") == failed
    assert "private detail" not in json.dumps(failed)
    assert b"RuntimeError: a private detail" in content(rows(Turn, status="failed")[0], "exception")
    assert (
        view(alice.say(after=failed)) == view(alice.say(conversation="c")) == {"heard": ["one"], "count": 2}
    )


def test_a_running_turn_locks_only_its_own_conversation(alice, bob):
    gate = agents.gated()
    with ThreadPoolExecutor() as pool:
        running = [pool.submit(user.say, model="gated", conversation="c") for user in (alice, bob)]
        assert gate.entered.acquire(timeout=30) and gate.entered.acquire(timeout=30)
        assert alice.refusal(model="gated", conversation="c") == (400, "conversation_locked")
        added = alice.http.post("/conversations/c/items", json={"items": [{"role": "user", "content": "x"}]})
        assert refusal(added) == (400, "conversation_locked")
        running_id = alice.get("/conversations")["data"][0]["running_response_id"]
        assert (
            alice.refusal(model="gated", previous_response_id=running_id)[1]
            == "previous_response_in_progress"
        )
        gate.open.set()
    assert running[0].result()["id"] == running_id
    assert alice.say(model="gated", conversation="c")["status"] == "completed"


def test_a_created_conversation_takes_items_and_then_an_agent(alice):
    made = ok(alice.http.post("/conversations", json={"items": [{"role": "user", "content": "a"}]}))
    assert made["agent"] is None
    alice.say("b", conversation=made["id"])
    ok(
        alice.http.post(
            f"/conversations/{made['id']}/items", json={"items": [{"role": "user", "content": "c"}]}
        )
    )
    assert view(alice.say(conversation=made["id"])) == {"heard": ["a", "b", "c"], "count": 2}


@pytest.mark.parametrize("order", ["asc", "desc"])
def test_paging_reaches_all_of_250_items(alice, order):
    said = [str(number) for number in range(250)]
    # Some clients give every message the same id.
    response = alice.say([{"role": "user", "content": n, "id": "msg_1"} for n in said], conversation="c")
    inputs = list(alice.sdk.responses.input_items.list(response["id"], order=order, limit=100))
    assert [item.content[0].text for item in inputs] == (said if order == "asc" else said[::-1])
    assert len({item.id for item in alice.sdk.conversations.items.list("c", order=order)}) == 251


def test_the_conversation_list_goes_by_last_activity(alice):
    for name in ("a", "b", "c"):
        alice.say(f"about {name}", conversation=name)
    alice.say("again", conversation="a")
    alice.say("a chain")
    first = alice.get("/conversations", limit=2)
    assert [(row["id"], row["preview"]) for row in first["data"]] == [("a", "about a"), ("c", "about c")]
    rest = alice.get("/conversations", after=first["last_id"])
    assert (first["has_more"], [row["id"] for row in rest["data"]], rest["has_more"]) == (True, ["b"], False)


def test_store_false_keeps_no_content_and_cannot_be_continued(alice):
    alice.say("kept", conversation="c")
    unstored = alice.say(
        "zebra", store=False, conversation="c", instructions="zebra", metadata={"a": "zebra"}
    )
    alice.say("fail", store=False)
    assert view(unstored)["heard"] == ["kept"]
    assert b"zebra" not in everything_stored() and b"private detail" not in everything_stored()
    assert alice.http.get(f"/responses/{unstored['id']}").status_code == 404
    assert alice.refusal(previous_response_id=unstored["id"]) == (400, "previous_response_not_found")
    assert view(alice.say(conversation="c")) == {"heard": ["kept"], "count": 2}


def test_a_deleted_response_leaves_the_history_and_the_database(alice):
    agenthost.register("quiet", lambda turn: f"{len(turn.history)} items")
    first = alice.say("zebra", model="quiet", instructions="zebra")
    second = alice.say("two", after=first)
    assert ok(alice.http.delete(f"/responses/{first['id']}"))["deleted"] is True
    assert b"zebra" not in everything_stored()
    assert alice.refusal(model="quiet", previous_response_id=first["id"])[1] == "previous_response_not_found"
    third = alice.say(after=second)
    assert text(third) == "2 items"
    for response in (second, third):
        assert rows(Session)
        ok(alice.http.delete(f"/responses/{response['id']}"))
    assert rows(Session) == rows(Turn) == rows(Item) == []


def test_a_deleted_item_leaves_the_history_and_still_works_as_a_cursor(alice):
    ok(alice.http.post("/conversations", json={}))
    alice.say(
        [{"role": "user", "content": "zebra", "id": "z"}, {"role": "user", "content": "b"}], conversation="c"
    )
    assert ok(alice.http.delete("/conversations/c/items/z"))["id"] == "c"
    assert b"zebra" not in everything_stored()
    assert alice.http.get("/conversations/c/items/z").status_code == 404
    assert len(alice.get("/conversations/c/items", after="z", order="asc")["data"]) == 2
    assert view(alice.say(conversation="c"))["heard"] == ["b"]


def test_deleting_a_conversation_ends_its_running_turn_and_frees_its_id(alice, settings):
    settings.AGENTHOST_BATCH_SIZE = 20
    gate = agents.gated()
    gate.open.set()
    for _ in range(5):
        alice.say("zebra", model="gated", conversation="c")
        gate.entered.acquire()
    gate.open.clear()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(alice.say, "zebra", model="gated", conversation="c")
        assert gate.entered.acquire(timeout=30)
        assert ok(alice.http.delete("/conversations/c"))["object"] == "conversation.deleted"
        gate.open.set()
    assert running.result()["status"] == "cancelled"
    assert rows(Session) == [] and b"zebra" not in everything_stored()
    assert view(alice.say(conversation="c"))["count"] == 1


def test_an_item_reference_brings_its_item_unless_the_history_has_it(alice, seen):
    first = alice.say("one")
    referring = [{"id": first["output"][0]["id"]}, {"role": "user", "content": "two"}]
    alice.say(referring)
    assert seen[-1].input[0] == first["output"][0]
    alice.say(referring, after=first)
    assert (len(seen[-1].history), len(seen[-1].input)) == (2, 1)


def test_history_limit_keeps_a_call_with_its_result(alice):
    shown = []

    @agenthost.agent("short", history_limit=2)
    async def short(turn):
        shown.append([item["type"] for item in turn.history])
        yield agenthost.FunctionCall("f", {}) if turn.text == "call" else "said"

    call = alice.say("call", model="short")
    alice.say("next", after=alice.say(answer(call, "result"), after=call))
    assert shown[1:] == [["message", "function_call"], ["message"]]


def test_memory_spans_sessions_but_not_users_or_agents(api, alice, bob):
    async def remember(turn):
        if turn.text == "forget":
            await turn.memory.delete("a\0")
        elif turn.text != "?":
            await turn.memory.put("a\0", turn.text)
        return json.dumps([await turn.memory.get("a\0"), await turn.memory.items()])

    for name in ("one", "two"):
        agenthost.register(name, remember)
    alice.say("old", model="one")
    alice.say("new", model="one")
    assert view(alice.say("?", model="one")) == ["new", [["a\0", "new"]]]
    assert view(bob.say("?", model="one")) == view(alice.say("?", model="two")) == [None, []]
    assert view(alice.say("forget", model="one")) == [None, []]
    assert api.user().say("?", model="one")["status"] == "failed"
    assert b"Memory needs a user" in content(rows(Turn)[-1], "exception")
