"""Earlier messages are dumped again only if the run has changed them, and no change goes unnoticed."""

import asyncio

import pytest
from agent_framework import Content, InMemoryHistoryProvider, Message
from hypothesis import given
from hypothesis import strategies as st

from agenthost.adapters.agent_framework import history, providers
from agenthost.runtime import commit
from checkpoints_app.models import Checkpoint
from tests.adapters.agent_framework.building import agent, serve
from tests.support.database import rows

CHANGES = {
    "none": lambda past: None,
    "text": lambda past: setattr(past[0].contents[0], "text", "[redacted]"),
    "lone surrogate": lambda past: setattr(past[0].contents[0], "text", "\ud800"),
    "role": lambda past: setattr(past[0], "role", "system"),
    "nested value": lambda past: past[1].contents[0].arguments["cities"].append("Rome"),
    "nested content": lambda past: setattr(past[2].contents[0].items[0], "text", "Rain"),
    "property": lambda past: past[1].additional_properties.update(seen=True),
    "object": lambda past: past[1].additional_properties.update(seen=object()),
    "dropped": lambda past: past.pop(0),
    "reordered": lambda past: past.reverse(),
}


@pytest.mark.sqlite_only
@pytest.mark.parametrize("change", CHANGES)
def test_the_stored_history_is_what_the_run_left(change):
    call = Content.from_function_call("1", "weather", arguments={"cities": ["Oslo"]})
    result = Content.from_function_result("1", result=[Content.from_text("Sun")])
    past = history.Past(
        history.dump([Message("user", ["hi"]), Message("assistant", [call]), Message("tool", [result])])
    )
    CHANGES[change](past.messages)
    after = [*past.messages, Message("assistant", ["Sun."])]

    assert past.dump(after) == history.dump(after)


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    "message",
    [
        Message("user", ["hi \ud800"]),
        Message("assistant", [""], author_name="Ann", message_id="m1"),
        Message("assistant", ["one", "two"]),
        Message("assistant", ["hi"], additional_properties={"seen": [1]}),
        Message("assistant", [Content.from_text("hi", additional_properties={"phase": "commentary"})]),
        Message("assistant", [Content.from_text("hi", annotations=[{"type": "citation", "url": "u"}])]),
        Message("assistant", [Content.from_text_reasoning(text="hm")]),
    ],
)
def test_a_message_is_loaded_as_the_framework_would(message):
    [dumped] = history.dump([message])

    [ours], theirs = history.load([dumped]), Message.from_dict(dumped)

    assert vars(ours) | {"contents": None} == vars(theirs) | {"contents": None}
    assert list(map(vars, ours.contents)) == list(map(vars, theirs.contents))


SAID = st.lists(st.tuples(st.sampled_from(["user", "assistant"]), st.sampled_from("ab")), max_size=5)


@pytest.mark.sqlite_only
@given(stored=SAID, repeated=st.integers(0, 5), new=SAID)
def test_messages_are_saved_as_by_the_frameworks_own_provider(stored, repeated, new):
    def saved_by(provider):
        state = {"messages": [Message(role, [text]) for role, text in stored]}
        added = [Message(role, [text]) for role, text in stored[repeated:] + new]
        asyncio.run(provider.save_messages(None, added, state=state))
        return history.dump(state["messages"])

    assert saved_by(providers._History()) == saved_by(InMemoryHistoryProvider())


def test_a_foreground_turn_stores_its_messages_in_its_commit(alice, model, monkeypatch):
    ended_on, finish = {}, commit.finish

    def watched(owner, turn, ending):
        ended_on[turn.id] = ending.inheritance.checkpoint.position
        finish(owner, turn, ending)

    monkeypatch.setattr(commit, "finish", watched)
    serve(agent(model))
    alice.say("two", after=alice.say("one"))

    assert list(ended_on.values()) == [0, 0]
    assert {(row.position, row.parent) for row in rows(Checkpoint)} == {(1, None), (2, 1)}
