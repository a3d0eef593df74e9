"""Storage grows with what is new."""

import asyncio
import dataclasses
import random

import pytest
from django.db.models import Sum
from django.db.models.functions import Length
from hypothesis import given, settings
from hypothesis import strategies as st

import agenthost
from checkpoints_app import deltas
from checkpoints_app.models import Checkpoint
from sessions_app import compression
from sessions_app.models import EventBatch, SharedPrompt
from sessions_app.scopes import across_users
from sessions_app.stores.deletion import user_data_models
from tests.governance.people import exported, owner_of
from tests.support.client import events, ok, text
from tests.support.database import encrypted_fields, everything_stored, prune_now, rows

MB = 10**6


def noise(size, seed=0):
    """Text that compresses only by half."""
    return random.Random(seed).randbytes(size // 2).hex()


def stored_size(*tables):
    with across_users():
        return sum(
            table.objects.aggregate(size=Sum(Length(field), default=0))["size"]
            for table in tables or user_data_models()
            for field in encrypted_fields(table)
        )


@pytest.mark.parametrize("counts", [False, True], ids=["unchanged", "with a counter"])
def test_a_large_state_is_stored_once(alice, counts):
    @agenthost.agent("keeper", default=True)
    async def run(turn):
        turn.state["count"] = turn.state.get("count", 0) + counts
        yield f"{turn.state['count']} {turn.state.setdefault('notes', noise(MB // 2)) == noise(MB // 2)}"

    responses = [alice.say(conversation="c") for _ in range(100)]
    prune_now()

    assert stored_size() < MB / 2
    assert text(alice.say(after=responses[40], background=False)) == f"{42 * counts} True"
    assert text(alice.wait(alice.say(conversation="c", background=True))) == f"{101 * counts} True"


def test_a_large_state_is_exported_and_goes_with_what_it_copied(alice):
    @agenthost.agent("keeper", default=True)
    async def run(turn):
        turn.state.setdefault("heard", [noise(10_000)]).append(turn.text)
        yield " ".join(turn.state["heard"][1:])

    for word in ("first", "secret", "third"):
        last = alice.say(word, conversation="c")
    [session] = [body for name, body in exported(owner_of("alice")).items() if name.endswith("c-c.json")]
    assert session["turns"][-1]["state"]["heard"][1:] == ["first", "secret", "third"]

    ok(alice.http.delete(f"/responses/{last['id']}"))
    ok(alice.http.delete(f"/responses/{session['turns'][1]['response_id']}"))

    assert b"secret" not in everything_stored()
    assert text(alice.say("fourth", conversation="c")) == "first fourth"


def test_long_instructions_are_stored_once_and_go_with_their_last_response(alice):
    agenthost.register("plain", lambda turn: str(len(turn.instructions)), default=True)
    rules = noise(50_000)
    responses = [alice.say(conversation="c", instructions=rules) for _ in range(20)]
    other = alice.wait(alice.say(conversation="c", instructions=f"{rules}-other", background=True))

    assert stored_size() < 4 * len(rules)
    assert alice.get(f"/responses/{responses[3]['id']}")["instructions"] == rules
    assert text(other) == str(len(rules) + 6)
    for response in (other, responses[-1]):
        ok(alice.http.delete(f"/responses/{response['id']}"))
    assert len(rows(SharedPrompt)) == 1 and b"-other" not in everything_stored()


@pytest.mark.slow
@pytest.mark.parametrize(("pieces", "pause"), [(200_000, 0), (60, 0.06)], ids=["fast", "slow"])
def test_a_background_stream_takes_a_small_multiple_of_its_text(alice, pieces, pause):
    said = noise(2 * pieces)

    @agenthost.agent("chatty", default=True)
    async def run(turn):
        for start in range(0, len(said), 2):
            yield said[start : start + 2]
            if pause:
                await asyncio.sleep(pause)

    response = alice.wait(alice.say(background=True))

    assert stored_size(EventBatch) < 4 * len(said) + 4000
    assert len(rows(EventBatch)) <= 3 + pieces / 150
    middle = pieces - 50
    replay = list(
        events(
            alice.http.get(f"/responses/{response['id']}?stream=true&starting_after={middle}").text.split(
                "\n"
            )
        )
    )
    assert [event["sequence_number"] for event in replay] == list(range(middle + 1, pieces + 9))
    assert said.endswith("".join(event.get("delta", "") for event in replay))


@pytest.mark.slow
@pytest.mark.parametrize("megabytes", [24, pytest.param(127, marks=pytest.mark.sqlite_only)])
def test_a_small_change_to_a_large_checkpoint_is_stored_small(alice, megabytes):
    large = noise(megabytes * 2**20).encode()

    @agenthost.agent("saver", default=True)
    async def run(turn):
        await turn.checkpoints.save_bytes("raw", b"small" * 400)
        await turn.checkpoints.save_bytes("raw", data := large)
        for step in range(3):
            data = b"%d" % step + data[: len(data) // 2] + noise(200, step).encode() + data[len(data) // 2 :]
            await turn.checkpoints.save_bytes("raw", data)
        yield "saved"

    assert text(alice.say()) == "saved"

    with across_users():
        sizes = list(Checkpoint.objects.order_by("id").values_list("stored_size", flat=True))
    assert len(sizes) == 5 and max(sizes[2:]) < 4000


def test_branches_are_small_wherever_they_leave(alice):
    @agenthost.agent("saver", default=True)
    async def run(turn):
        notes = await turn.checkpoints.latest() or [noise(2000)]
        for _ in range(2):
            await turn.checkpoints.save(notes := [*notes, noise(int(turn.text), len(notes))])
        yield str(len(notes))

    chain = [None]
    for size in (100, MB // 2, 100, 100):
        chain.append(alice.say(str(size), after=chain[-1]))

    for depth, parent in enumerate(chain[1:], 2):
        before = stored_size(Checkpoint)
        assert {text(alice.say("100", after=parent)) for _ in range(10)} == {str(2 * depth + 1)}
        assert stored_size(Checkpoint) - before < 20_000


@pytest.mark.sqlite_only
@settings(max_examples=15)
@given(st.lists(st.sampled_from([0, 50, 50, 3000, 40_000]), min_size=60, max_size=90))
def test_a_chain_stays_short_and_no_branch_pays_for_joining_it(sizes):
    data, latest, total = noise(2000).encode(), None, 0
    for seed, size in enumerate(sizes, 1):
        data += noise(size, seed).encode()
        latest = deltas.prepare(latest, "raw", data)
        total += len(latest.stored)
        leaving = dataclasses.replace(latest, is_branch=True)
        assert len(deltas.prepare(leaving, "raw", data + b"more").stored) < 2 * deltas.CHEAP_BYTES
        assert len(latest.bases) <= deltas.MOST_LINKS

    latest.plain = None
    assert latest.data == data
    assert total < 5 * len(compression.compress(data))


@pytest.mark.sqlite_only
def test_a_payload_that_is_replaced_whole_keeps_no_base():
    first = deltas.prepare(None, "raw", noise(100_000, 1).encode())

    assert deltas.prepare(first, "raw", noise(100_000, 2).encode()).base is None
    assert deltas.prepare(first, "raw", first.data[:5000]).base is None
