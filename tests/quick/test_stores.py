from datetime import UTC, datetime

import pytest
from django.db import IntegrityError
from django.forms.models import model_to_dict

from agenthost.protocol import ids
from agenthost.protocol.errors import ApiError
from agenthost.protocol.items import text_of
from agenthost.runtime import stored
from agenthost.runtime.commit import Pause
from sessions_app.models import DailyUsage, Turn, UserUsage
from sessions_app.scopes import atomic, transaction_of
from sessions_app.sql import rows as sql_rows
from sessions_app.sql import turn_path
from sessions_app.stores import approvals, decisions, events, keys, memory, turns, usage
from tests.quick.turns import end, say, start
from tests.support.database import new_key, rows

pytestmark = pytest.mark.usefixtures("db")


def test_a_branch_inherits_its_own_history_and_state():
    root = end(start(text="root"), "one", state=b'{"n": 1}').turn.response_id
    end(start(text="left", previous_response_id=root), "two", state=b'{"n": 2}')

    right = start(text="right", previous_response_id=root)

    assert [text_of(item) for item in stored.decode_items(right.history)] == ["root", "one"]
    assert right.state == {"n": 1}


def test_a_conversation_runs_one_turn_at_a_time():
    running = start(conversation="c")
    with pytest.raises(ApiError) as refused:
        start(conversation="c")
    end(running)

    assert refused.value.code == "conversation_locked"
    assert start(conversation="c").turn.parent_id == running.turn.id


def test_another_constraint_is_not_taken_for_a_locked_conversation(monkeypatch):
    taken = say(conversation="c").turn.response_id
    monkeypatch.setattr(ids, "new_response_id", lambda _: taken)

    with pytest.raises(IntegrityError):
        start(conversation="c")


def test_a_turn_ends_once():
    admitted = say()

    with pytest.raises(turns.LeaseLost):
        end(admitted)


def test_an_approval_is_claimed_once():
    asked = {"type": "mcp_approval_request", "id": "mcpr_1", "name": "pay", "arguments": "{}"}
    paused = end(start(), pauses=[Pause("mcpr_1", asked, {"ref": 1})])

    with transaction_of(paused.owner):
        yes = decisions.Verdict(approvals.by_ids(paused.owner, ["mcpr_1"])["mcpr_1"], "approved", "user")
        claims = [decisions.decide(paused.owner, [yes], turn=paused.turn) for _ in range(2)]

    assert claims == [True, False]


def test_memory_belongs_to_one_user_and_agent():
    alice, bob = say("alice").owner, say("bob").owner
    with transaction_of(alice):
        memory.replace(alice, "plain", "likes", b'["likes", "tea"]', (), held=False)
        found = [memory.entries(alice, agent, None) for agent in ("plain", "other")]
    with transaction_of(bob):
        found.append(memory.entries(bob, "plain", None))

    assert found == [[("likes", "tea")], [], []]


def test_a_batch_of_events_replaces_what_was_stored_under_its_numbers():
    admitted = start(background=True)
    numbered = [{"type": "note", "sequence_number": number} for number in range(2, 6)]

    with transaction_of(admitted.owner):
        events.append(admitted.owner, admitted.turn, numbered[:2])
        events.append(admitted.owner, admitted.turn, numbered)
        found = events.read_all(admitted.owner, admitted.turn.id)

    assert [event["type"] for event in found[:2]] == ["response.created", "response.queued"]
    assert found[2:] == numbered


def test_a_key_names_its_tenant_until_it_is_revoked():
    key = new_key("acme")
    assert (keys.tenant_of(key), keys.has_any("acme"), keys.find(key, operator=True)) == ("acme", True, None)

    keys.revoke(keys.find(key, operator=False), actor="test")

    assert (keys.tenant_of(key), keys.has_any("acme")) == (None, False)


def test_written_sql_stores_what_the_orm_would():
    admitted = say()
    values = {
        "finished_at": datetime(2030, 1, 2, 3, 4, 5, 6, UTC),
        "notes": {"a": [None]},
        "open_approvals": None,
    }
    values |= {"state": memoryview(b"\0\xff"), "input_tokens": "7", "kept": False}
    made = [Turn(**{**vars_of(admitted.turn), **values, "response_id": name}) for name in ("orm", "sql")]

    with transaction_of(admitted.owner):
        made[0].save()
        sql_rows.insert(made[1])
        turn_path.update_turn(admitted.owner, admitted.turn, **values)

    updated, by_orm, by_sql = (model_to_dict(row) | {"state": bytes(row.state)} for row in rows(Turn))
    assert by_sql | {"id": by_orm["id"], "response_id": "orm"} == by_orm
    assert {name: updated[name] for name in values} == {name: by_orm[name] for name in values}


def test_an_unsaved_row_has_its_models_defaults_and_a_time_of_its_own():
    ours, djangos = sql_rows.unsaved(Turn), Turn()

    assert ours.created_at != sql_rows.unsaved(Turn).created_at
    assert vars_of(ours) == vars_of(djangos) | {"created_at": ours.created_at}
    assert (ours.pk, ours._state.adding) == (None, True)


def vars_of(row):
    return {field.attname: getattr(row, field.attname) for field in row._meta.fields[1:]}


def test_an_unknown_column_is_an_error():
    admitted = say()

    with pytest.raises(KeyError), atomic():
        turn_path.update_turn(admitted.owner, admitted.turn, staus="failed")
    with pytest.raises(KeyError), atomic():
        usage.count(admitted.owner, "plain", tokens=1)


def test_usage_adds_up():
    owner = say().owner

    with transaction_of(owner):
        for _ in range(2):
            usage.count(owner, "plain", input_tokens=3, output_tokens=4)

    for model in (DailyUsage, UserUsage):
        assert [(row.turns, row.input_tokens, row.output_tokens) for row in rows(model)] == [(1, 6, 8)]
