"""A long history is read once by each process, and what it keeps of one never outlasts the stored items."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import agenthost
from agenthost.agents.history import newest
from agenthost.governance import erasure, holds
from agenthost.protocol.items import text_of
from agenthost.protocol.transcripts import without_preamble
from agenthost.protocol.wire import encode
from agenthost.runtime import agent_view, history, history_cache, stored
from sessions_app import codec, cursors
from sessions_app.models import EndUser, Item, Session, Turn
from sessions_app.scopes import across_users
from tests.neighbours.costs import meter
from tests.support import agents
from tests.support.client import answer, ok, text
from tests.support.database import change, rows, write_content
from tests.support.files import upload
from tests.support.long_sessions import lengthen
from tests.support.servers import wait_until


@pytest.fixture(autouse=True)
def every_history_is_cached(monkeypatch):
    """Only the test sweeps, so a turn has to notice by itself what has changed."""
    monkeypatch.setattr(history, "CACHED_FROM_BYTES", 1)
    monkeypatch.setattr(history_cache, "SWEEP_SECONDS", 3600)
    history_cache.clear()


@pytest.fixture
def decrypted(monkeypatch):
    """The places of the items that have been read from the database."""
    places, decode = [], codec.decode_joined

    def spy(owner, values, found):
        found = list(found)
        places.extend(place for place, _ in found if place.startswith(b"item/"))
        return decode(owner, values, found)

    monkeypatch.setattr(codec, "decode_joined", spy)
    return places


def heard(response):
    return json.loads(text(response))["heard"]


def chat(caller, *messages, after=None, **fields):
    responses = []
    for message in messages:
        responses.append(after := caller.say(message, after=None if fields else after, **fields))
    return responses


@pytest.mark.parametrize("limit", [None, 4])
@pytest.mark.parametrize("by", ["chain", "conversation"])
def test_a_late_turn_reads_and_decodes_no_more_than_an_early_one(
    api, alice, monkeypatch, decrypted, by, limit
):
    @agenthost.agent("plain", default=True, history_limit=limit)
    async def run(turn):
        await turn.checkpoints.save(len(turn.history) if limit else 0)
        yield agenthost.FunctionCall("f", {}) if turn.text else "Done."

    last, decoded, decode_items = {}, [], stored.decode_items

    def two_turns():
        for _ in range(2):
            place = {"previous_response_id": last.get("id")} if by == "chain" else {"conversation": "c"}
            last.update(alice.say(answer(last, "result") or "Call." if last else "Call.", **place))

    def spy(bodies):
        decoded.extend(items := decode_items(bodies))
        return items

    def measured():
        decrypted.clear(), decoded.clear()
        return cost(two_turns), len(decrypted), len(decoded)

    monkeypatch.setattr(stored, "decode_items", spy)
    cost = meter(api, monkeypatch)
    for _ in range(3):
        two_turns()
    few, *early = measured()
    last["id"] = lengthen(last["id"], 500)
    two_turns()
    many, *late = measured()

    assert (many["statements"], late) == (few["statements"], early)
    # PostgreSQL's plans depend on statistics, which tests/neighbours/test_growth.py prepares.
    assert many["work"] < few["work"] + 400 or cursors.is_postgresql()


def test_turns_of_another_instance_are_read_and_the_rest_is_not(alice, decrypted, monkeypatch):
    agents.recall()
    *_, third = chat(alice, "one", "two", "three")
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(history_cache, "keep", lambda _: None)
        elsewhere.setattr(history_cache, "find", lambda _: None)
        *_, last = chat(alice, "four", "fail", "five", after=third)
    decrypted.clear()

    assert heard(alice.say(after=last)) == ["one", "two", "three", "four", "five"]
    assert len(decrypted) == 6


def test_branches_of_equal_size_keep_their_own_items(alice):
    turns = agents.recall()
    [root] = chat(alice, "root")
    left, right = chat(alice, "aaa", "bbb", after=root), chat(alice, "ccc", "ddd", after=root)

    for tip, words in [(left[0], ["aaa"]), (right[0], ["ccc"]), (left[1], ["aaa", "bbb"]), (root, [])] * 2:
        assert heard(alice.say(after=tip)) == ["root", *words]
    assert len(turns[1].history) == 2


def test_a_turn_sees_no_items_that_later_turns_add_to_the_cache(alice):
    kept = []
    agenthost.register("keeper", lambda turn: kept.append(turn) or "Kept.", default=True, history_limit=3)
    chat(alice, "one", "two", "three", "four")

    assert [text_of(item) for item in kept[1].history] == ["one", "Kept."]


def _delete_response(alice, first):
    ok(alice.http.delete(f"/responses/{first['id']}"))


def _delete_item(alice, first):
    oldest = alice.get("/conversations/c/items", order="asc")["data"][0]
    ok(alice.http.delete(f"/conversations/c/items/{oldest['id']}"))


def _delete_under_a_hold(alice, first):
    holds.place(rows(EndUser)[0].as_owner(), actor="test", reason="A case")
    _delete_item(alice, first)


def _delete_conversation(alice, first):
    ok(alice.http.delete("/conversations/c"))


def _erase_session(alice, first):
    erasure.erase_session(rows(EndUser)[0].as_owner(), rows(Session)[0].id, actor="test", reason="Asked")


def _erase_user(alice, first):
    erasure.erase_user(rows(EndUser)[0].as_owner(), actor="test", reason="Asked")


REMOVALS = [_delete_response, _delete_item, _delete_under_a_hold, _delete_conversation]
REMOVALS += [_erase_session, _erase_user]


@pytest.mark.parametrize("remove", REMOVALS)
def test_what_is_removed_reaches_no_turn_even_before_the_sweep(alice, remove):
    agents.recall()
    first, *_ = chat(alice, "secret", "two", "three", conversation="c")
    assert history_cache.held_bytes()
    remove(alice, first)

    for _ in range(2):
        assert "secret" not in heard(alice.say(conversation="c"))


@pytest.mark.parametrize("remove", REMOVALS)
def test_the_sweep_frees_what_is_removed_and_nothing_else(api, alice, bob, remove):
    agents.recall()
    first, _ = chat(alice, "secret", "two", conversation="c")
    own = history_cache.held_bytes()
    chat(bob, "one", "two")
    others = history_cache.held_bytes() - own
    remove(alice, first)
    api.call(history_cache.sweep())

    assert history_cache.held_bytes() == others > 0


def test_each_process_sweeps_by_itself_and_frees_what_is_idle(monkeypatch, request):
    monkeypatch.setattr(history_cache, "SWEEP_SECONDS", 0.05)
    agents.recall()
    chat(request.getfixturevalue("alice"), "one", "two")
    assert history_cache.held_bytes()
    monkeypatch.setattr(history_cache, "IDLE_SECONDS", 0)

    wait_until(lambda: not history_cache.held_bytes())


def test_a_deleted_file_reaches_no_turn(alice):
    turns, file_id = agents.recall(), upload(alice)
    message = {"role": "user", "content": [{"type": "input_file", "file_id": file_id}]}
    *_, last = chat(alice, [message], "two", "three")
    assert "file_data" in turns[-1].history[0]["content"][0]
    ok(alice.http.delete(f"/files/{file_id}"))

    assert heard(alice.say(after=last))[0] == "[This file has been deleted.]"


@pytest.mark.parametrize("named", [1, 2])
@pytest.mark.parametrize(
    "differs", [{"lease": 1}, {"status": "incomplete"}, {"response_id": f"resp_{0:050}"}]
)
def test_a_turn_that_ended_in_another_way_after_a_restore_is_read_again(api, alice, differs, named):
    agents.recall()
    ids = [response["id"] for response in chat(alice, "one", "two", "six")]
    # The cache ends on the second turn. It now has the same id and size, and other content.
    second = rows(Turn)[1]
    owner, [said, _] = rows(EndUser)[0].as_owner(), rows(Item, turn_id=second.id)
    body = codec.read(owner, said, "body").replace(b"two", b"ten")
    write_content(Item, "body", lambda _: body, id=said.id)
    state = codec.read(owner, second, "state")
    change(Turn, differs, id=second.id)
    write_content(Turn, "state", lambda _: state, id=second.id)
    ids[1] = differs.get("response_id", ids[1])

    assert heard(alice.say(previous_response_id=ids[named]))[:2] == ["one", "ten"]


def test_the_sweep_frees_the_turns_that_a_restore_has_lost(api, alice):
    agents.recall()
    chat(alice, "one", "two", "three")
    with across_users(write=True):
        Turn.objects.exclude(parent=None).delete()
    api.call(history_cache.sweep())

    assert history_cache.held_bytes() == 0


def test_the_cache_is_bounded_and_a_user_fills_only_their_share(api, alice, bob, settings, decrypted):
    settings.AGENTHOST_HISTORY_CACHE_BYTES = 100_000
    agenthost.register("plain", lambda turn: str(len(turn.history)), default=True)
    _, bobs = chat(bob, "x" * 10_000, "two")
    for size in (30_000, *[10_000] * 10):
        assert text(chat(alice, "x" * size, "two")[1]) == "2"
    assert history_cache.held_bytes() < 11_000 + 25_000
    decrypted.clear()
    assert (text(bob.say(after=bobs)), len(decrypted)) == ("4", 2)

    for number in range(10):
        chat(api.user(f"user-{number}"), "x" * 10_000, "two")
    assert 80_000 < history_cache.held_bytes() <= 100_000


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.usefixtures("busy_process")
def test_a_cached_history_counts_against_its_users_rate_only_if_it_is_decoded(alice, settings, background):
    agenthost.register("plain", lambda turn: str(turn.text == "read" and len(turn.history)), default=True)
    settings.AGENTHOST_USER_BYTES_PER_SECOND = 10**12
    _, last = chat(alice, "x" * 900_000, "two")
    settings.AGENTHOST_USER_BYTES_PER_SECOND, settings.AGENTHOST_ROOM_SECONDS = 10_000, 0.01

    for message in ("a", "b", "c", "read"):
        last = alice.wait(alice.say(message, after=last, background=background))

    assert text(last) == "10"
    assert alice.refusal(previous_response_id=last["id"]) == (429, "rate_limit_exceeded")


_ITEMS = st.lists(
    st.builds(
        lambda kind, named: {
            "system": {"type": "message", "role": "system"},
            "user": {"type": "message", "role": "user"},
            "call": {"type": "function_call", "call_id": named},
            "output": {"type": "function_call_output", "call_id": named},
            "ask": {"type": "mcp_approval_request", "id": named},
            "decision": {"type": "mcp_approval_response", "approval_request_id": named},
        }[kind],
        st.sampled_from(["system", "user", "call", "output", "ask", "decision"]),
        st.sampled_from("abc"),
    ).map(lambda item: {"id": "other", **item}),
    max_size=8,
)


@pytest.mark.sqlite_only
@given(_ITEMS, _ITEMS, _ITEMS, st.integers(0, 9), st.booleans())
def test_a_limit_shows_the_same_items_as_trimming_the_whole_history(earlier, host, upcoming, limit, hides):
    host = [item for item in host if item["type"] != "message"]
    stored_history = history.History(None, None, bodies=list(map(encode, earlier)))
    shown = agent_view._history(stored_history, list(map(encode, host)), upcoming, limit, hides, None)

    assert shown == newest(without_preamble(earlier + host) if hides else earlier + host, limit, upcoming)
