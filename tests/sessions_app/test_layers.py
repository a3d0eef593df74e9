"""The three layers of isolation: scoped stores, encryption, and row-level security."""

import pytest
from django.apps import apps
from django.db import ProgrammingError, connection, transaction

import agenthost
from checkpoints_app.models import Checkpoint
from sessions_app import compression, db
from sessions_app.models import (
    Approval,
    AuditEntry,
    EndUser,
    Item,
    Memory,
    Session,
    Turn,
    UserData,
    UserUsage,
)
from sessions_app.scopes import UnscopedQuery, across_users, transaction_of
from tests.governance.people import leave_traces
from tests.support.client import decide
from tests.support.database import change, rows

MISMATCH = (403, "hosted_session_identity_mismatch")
USER_DATA = [model for model in apps.get_models() if issubclass(model, UserData)]


@pytest.fixture(autouse=True)
def seen():
    seen = []

    @agenthost.agent("keeper", default=True)
    async def keeper(turn):
        seen.append((dict(turn.state), await turn.checkpoints.latest(), await turn.memory.get("key")))
        turn.state["secret"] = turn.text
        await turn.memory.put("key", turn.text)
        await turn.checkpoints.save([turn.text, "padding" * 400])
        yield agenthost.ToolCall("look", {}) if turn.text == "look" else ""
        yield agenthost.ApprovalRequest("pay", {"note": turn.text})

    return seen


@pytest.fixture
def both(alice, bob, seen):
    """Each has one turn in a conversation of the same id."""
    responses = [alice.say("hers", conversation="c"), bob.say("his", conversation="c")]
    seen.clear()
    return responses


def owner(name):
    with across_users():
        return EndUser.objects.get(user_id=name).as_owner()


@pytest.mark.parametrize("model", [*USER_DATA, EndUser])
def test_an_unscoped_query_raises(model):
    with pytest.raises(UnscopedQuery):
        model.objects.count()


@pytest.mark.parametrize(
    ("model", "field"),
    [(Turn, "state"), (Session, "stamp"), (Checkpoint, "payload"), (Approval, "item"), (Approval, "ref")],
)
def test_a_value_copied_into_another_users_row_is_refused(bob, both, seen, model, field):
    hers, his = rows(model)
    change(model, {field: getattr(hers, field)}, id=his.id)

    reply = bob.post(decide(both[1]), conversation="c")

    assert (reply.status_code, reply.json()["error"]["code"]) == MISMATCH
    assert "hers" not in reply.text and "alice" not in reply.text
    assert seen == []
    [entry] = rows(AuditEntry, action="identity.refused")
    assert (entry.subject, entry.details["code"]) == (owner("bob").id, MISMATCH[1])


def test_a_memory_copied_to_another_user_fails_the_turn(bob, both, seen):
    hers, his = rows(Memory)
    change(Memory, {"entry": hers.entry}, id=his.id)

    assert bob.say()["error"]["cause"] == MISMATCH[1]
    assert seen == []


def test_a_whole_session_moved_to_another_user_is_refused(alice, bob, seen):
    moved = alice.say("hers", conversation="moved")
    bob.say("his")
    for model in set(USER_DATA) - {UserUsage}:  # Bob has a row for this day and agent already.
        change(model, {"end_user_id": owner("bob").id}, end_user_id=owner("alice").id)

    assert bob.refusal(conversation="moved") == MISMATCH
    assert bob.refusal(previous_response_id=moved["id"]) == MISMATCH
    for path in (f"/responses/{moved['id']}", "/conversations/moved/items", "/conversations"):
        assert bob.http.get(path).status_code == 403


@pytest.mark.parametrize("harm", ["newest altered", "base altered", "base missing", "codec changed"])
def test_a_harmed_checkpoint_is_refused_before_it_is_decoded(alice, monkeypatch, harm):
    alice.say("one", conversation="c")
    alice.say("two", conversation="c")
    base, newest = rows(Checkpoint)
    assert newest.bases == [base.position]
    if harm == "base missing":
        with across_users(write=True):
            base.delete()
    elif harm == "codec changed":
        change(Checkpoint, {"codec": "pickle"}, id=newest.id)
    else:
        row = newest if harm == "newest altered" else base
        payload = bytearray(row.payload)
        payload[-1] ^= 1  # Any fixed value would now and then be the byte that is there.
        change(Checkpoint, {"payload": bytes(payload)}, id=row.id)
    decoded = []
    monkeypatch.setattr(compression, "decompress", lambda *given: decoded.append(given))

    assert alice.refusal(conversation="c") == MISMATCH
    assert decoded == []


def test_a_parent_link_into_another_users_session_brings_nothing(bob, both):
    hers, his = rows(Turn)
    change(Turn, {"parent_id": hers.id}, id=his.id)

    assert "hers" not in bob.http.get("/conversations/c/items").text


def owners_in(table):
    column = "id" if table == EndUser._meta.db_table else "end_user_id"
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT DISTINCT {column} FROM {table}")
        return {row[0] for row in cursor.fetchall()}


@pytest.mark.postgresql_only
def test_a_raw_query_sees_only_the_current_callers_rows(api):
    her, him = leave_traces(api, "carol"), leave_traces(api, "dave")

    for table in (model._meta.db_table for model in (*USER_DATA, EndUser)):
        with transaction_of(her):
            assert owners_in(table) == {her.id}, table
        with across_users():
            assert owners_in(table) == {her.id, him.id}, table
        with pytest.raises(ProgrammingError, match="does not say whose"):
            owners_in(table)
        with transaction_of(him):
            with across_users():
                pass
            assert owners_in(table) == {him.id}, table


@pytest.mark.postgresql_only
def test_a_row_cannot_be_written_for_someone_else(both):
    her, him = owner("alice"), owner("bob")
    with pytest.raises(ProgrammingError, match="row-level security"), transaction_of(her):
        Item.objects.of(her).update(end_user_id=him.id)


@pytest.mark.postgresql_only
async def test_a_shared_connection_remembers_no_caller(both):
    for _ in range(10):
        for run in (db.write, db.read):
            with pytest.raises(ProgrammingError, match="does not say whose"):
                await run(owners_in, Turn._meta.db_table)


def test_the_escape_ends_with_its_block():
    with pytest.raises(ZeroDivisionError), transaction.atomic(), across_users():
        raise ZeroDivisionError
    with pytest.raises(UnscopedQuery):
        Turn.objects.count()
