"""Retention covers what agents remember."""

import json
from datetime import timedelta

import pytest
from django.db.models import F

import agenthost
from agenthost.governance import holds, policy
from sessions_app.models import EndUser, Memory, Session
from tests.governance.people import BY, command, owner_of, tenant
from tests.support.client import ok, text
from tests.support.database import change, rows


@pytest.fixture(autouse=True)
def remembering(settings):
    settings.AGENTHOST_BATCH_SIZE, settings.AGENTHOST_BATCH_PAUSE_SECONDS = 2, 0

    async def run(turn):
        for key in turn.text.split():
            await turn.memory.put(key, "kept")
        yield str(len(await turn.memory.items()))

    for name in ("one", "other"):
        agenthost.register(name, run, default=name == "one")


def wait(days):
    for model, field in ((Memory, "updated_at"), (Session, "active_at"), (EndUser, "deleted_active_at")):
        change(model, {field: F(field) - timedelta(days)})


def expired(*arguments):
    return json.loads(command("prune", "--json", *arguments))["memories_expired"]


def test_memory_goes_once_its_user_has_left_its_agent_for_that_long(api):
    callers = {name: api.user(name) for name in ("gone", "active", "held", "tidy")}
    for caller in callers.values():
        caller.say("a b c")
    callers["active"].say("a", model="other")
    holds.place(owner_of("held"), **BY)
    wait(100)
    callers["active"].say(" ")
    ok(callers["tidy"].http.delete(f"/responses/{callers['tidy'].say(' ')['id']}"))
    assert expired() == 0, "Nothing expires by default."
    policy.change(tenant(), {"retention_days": 90}, actor="test")

    assert (expired("--dry-run"), len(rows(Memory))) == (4, 13)
    assert expired() == 4
    assert {name: text(caller.say(" ")) for name, caller in callers.items()} == {
        "gone": "0",
        "active": "3",
        "held": "3",
        "tidy": "3",
    }
    wait(100)
    assert expired() == 6
