"""Earlier messages are dumped again only if the run has changed them, and no change goes unnoticed."""

import pytest
from agent_framework import Content, Message

from agenthost.adapters.agent_framework import history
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
