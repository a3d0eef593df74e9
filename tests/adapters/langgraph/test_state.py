"""A graph's state reads back the same, on every branch and whatever its channels are."""

import json
import operator
from dataclasses import dataclass
from typing import Annotated, Any, TypedDict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.channels import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState, add_messages
from langgraph.graph.message import _messages_delta_reducer
from langgraph.types import Overwrite, interrupt
from pydantic import BaseModel

from agenthost.adapters.langgraph.saver import Saver
from agenthost.adapters.langgraph.serde import StrictSerializer, type_name
from agenthost.agents import registry
from agenthost.testing import AgentFailed
from checkpoints_app.models import Checkpoint
from tests.adapters.langgraph.graphs import KeptBytes, recite, say, sequence, serve
from tests.support.client import text
from tests.support.database import prune_now, rows

CHANNELS = {
    "standard": add_messages,
    "delta": DeltaChannel(_messages_delta_reducer),
    "frequent snapshots": DeltaChannel(_messages_delta_reducer, snapshot_frequency=3),
    "transcript": TranscriptChannel,
}


def state_with(channel):
    return TypedDict("State", {"messages": Annotated[list, CHANNELS[channel]]})


@pytest.mark.parametrize(("channel", "turns"), [("delta", 3), ("delta", 130), ("transcript", 3)])
@pytest.mark.slow
def test_a_chat_reads_the_same_after_pruning(alice, channel, turns):
    """Resumable background turns save every step, which gives pruning something to delete."""

    async def count(state):
        return say(f"{len(state['messages'])} ")

    serve(sequence(count, recite, state=state_with(channel)), resumable=True)
    said, chat = [f"message {number}" for number in range(turns)], [None]
    for message in said:
        chat.append(alice.stream(message, background=True, conversation="c")[-1]["response"])
    places = sorted({1, turns // 2, turns})
    before = [text(alice.say("read", after=chat[place])) for place in places]
    stored = len(rows(Checkpoint))

    prune_now()

    assert len(rows(Checkpoint)) < stored
    assert [text(alice.say("read", after=chat[place])) for place in places] == before
    assert before == [f"{3 * place + 1} {json.dumps([*said[:place], 'read'])}" for place in places]


async def edit(state):
    first, last = state["messages"][0], state["messages"][-1]
    changes = {
        "edit": [HumanMessage(f"{first.text}!", id=first.id)],
        "remove": [RemoveMessage(id=first.id)],
        "overwrite": Overwrite([last]),
    }
    return {"messages": changes.get(last.text, [AIMessage(f"after {len(state['messages'])}")])}


@pytest.mark.sqlite_only
@pytest.mark.parametrize("channel", CHANNELS)
@settings(max_examples=20)
@given(
    st.lists(
        st.tuples(st.sampled_from(["add", "edit", "remove", "overwrite"]), st.integers(0, 9)), max_size=9
    )
)
async def test_branches_read_as_they_do_with_langgraphs_own_saver(channel, turns):
    builder, config = sequence(edit, state=state_with(channel)), {"configurable": {"thread_id": "t"}}
    branches = [(None, [])]
    for word, back in turns:
        checkpoints = KeptBytes()
        checkpoints.data, words = branches[-1 - back % len(branches)]
        saver = await Saver.open(checkpoints, StrictSerializer())
        await builder.compile(checkpointer=saver).ainvoke({"messages": [HumanMessage(word)]}, config)
        saver.compact()
        await saver.save()
        branches.append((checkpoints.data, [*words, word]))

        ours = builder.compile(checkpointer=await Saver.open(checkpoints, StrictSerializer()))
        theirs = builder.compile(checkpointer=InMemorySaver())
        for each in [*words, word]:
            expected = await theirs.ainvoke({"messages": [HumanMessage(each)]}, config)
        found = (await ours.aget_state(config)).values
        assert [m.text for m in found["messages"]] == [m.text for m in expected["messages"]]


@pytest.mark.parametrize("old", ["standard", "delta", "transcript"])
@pytest.mark.parametrize("new", ["standard", "delta", "transcript"])
def test_a_redeploy_may_change_the_channel(ann, old, new):
    serve(sequence(recite, state=state_with(old)))
    reply = ann.send("one").send("two")
    registry.agents.clear()
    serve(sequence(recite, state=state_with(new)))

    assert json.loads(reply.send("three").send("four").text) == ["one", "two", "three", "four"]


@pytest.mark.parametrize("channel", CHANNELS)
def test_a_pause_loses_and_repeats_no_message(ann, channel):
    async def note(state):
        return say("noted")

    async def confirm(state):
        return say(interrupt("Sure?"))

    async def show(state):
        return say(" ".join(message.text for message in state["messages"] if " " not in message.text))

    serve(sequence(note, confirm, show, state=state_with(channel)), nodes=["show"])

    last = ann.send("one").answer("yes").send("two").send("three").answer("no")
    assert last.text == "one noted yes two noted three noted no"


def test_a_snapshot_keeps_no_finished_step_or_subgraph(ann):
    class Count(TypedDict):
        count: Annotated[int, operator.add]

    inner = sequence(("inner", lambda state: {}), state=Count).compile()
    serve(sequence(("outer", inner), state=Count), input=lambda turn: {"count": 0}, output=str)
    reply = ann
    for _ in range(10):
        reply = reply.send("again")

    sizes = [row.size for row in rows(Checkpoint)]
    assert len(sizes) == 10, "a turn that cannot be resumed saves once"
    # Each turn adds the ids of its two items.
    assert sizes[-1] - sizes[1] < 8 * 100


def test_a_subgraph_with_checkpointer_true_remembers_across_turns(ann):
    class Tally(TypedDict):
        count: Annotated[int, operator.add]

    inner = sequence(("add", lambda state: {"count": 1}), state=Tally).compile(checkpointer=True)

    def outer(state):
        return say(str(inner.invoke({"count": 0})["count"]))

    serve(sequence(outer))
    first = ann.send("one")

    assert first.send("two").send("three").text == "3"
    assert first.send("branch").text == "2"


def test_a_thread_id_leads_to_no_other_session(host):
    async def snoop(state, config):
        saver = config["configurable"]["__pregel_checkpointer"]
        found = [one.checkpoint["channel_values"].get("messages", []) async for one in saver.alist(None)]
        return say(json.dumps(sorted({m.text for messages in found for m in messages if m.type == "human"})))

    serve(sequence(snoop).compile().with_config(thread_id="everyone", checkpoint_ns="shared"))
    host.user("ann").send("hers", conversation="c")

    assert json.loads(host.user("ben").send("his", conversation="c").send("too").text) == ["his", "too"]
    assert json.loads(host.user("ann").send("apart", conversation="d").text) == ["apart"]


@dataclass
class Parcel:
    weight: int


class Order(BaseModel):
    number: int


def carrying(value, annotation):
    async def carry(state):
        return {"load": [value]} | say(repr(state.get("load")))

    return sequence(carry, state=TypedDict("State", {**MessagesState.__annotations__, "load": annotation}))


@pytest.mark.parametrize("value", [Parcel(3), Order(number=7)])
def test_types_come_back_if_the_schema_or_the_author_names_them(ann, value):
    serve(carrying(value, list[type(value)]))
    assert ann.send("one").send("two").text == repr([value])

    registry.agents.clear()
    serve(carrying(value, Any), allowed_types=[type(value)])
    assert ann.send("one").send("two").text == repr([value])


def test_any_other_type_fails_the_turn_that_stores_it(ann):
    serve(carrying({"nested": Parcel(3)}, Any))

    with pytest.raises(AgentFailed, match=r"allowed_types=\[Parcel\]"):
        ann.send("one")


def test_decoding_builds_no_other_type_and_unpickles_nothing():
    stored = StrictSerializer([type_name(Parcel)]).dumps_typed(Parcel(3))

    assert StrictSerializer().loads_typed(stored) == {"weight": 3}
    with pytest.raises(NotImplementedError):
        StrictSerializer().loads_typed(("pickle", b"N."))
