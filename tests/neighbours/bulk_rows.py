"""Adds many rows at once, for tests of how a cost grows."""

from datetime import timedelta

from django.core.management.color import no_style
from django.db import connection
from django.db.models import Max
from django.utils import timezone

from sessions_app import audit, codec, keyring
from sessions_app.models import AuditEntry, EndUser, Item, Session, Turn
from sessions_app.scopes import across_users
from tests.support.database import change, content, encrypted_fields, rows, write_content


def owners():
    with across_users():
        return [user.as_owner() for user in EndUser.objects.select_related("tenant").order_by("id")]


def last_id(model):
    with across_users():
        return model.objects.aggregate(last=Max("id"))["last"]


def copy(row, count, **expressions):
    """Insert copies of a row, and return the last id. Expressions are SQL, in which `n` counts from 1."""
    model, table, base = type(row), row._meta.db_table, last_id(type(row))
    columns = {field.column: f'"{field.column}"' for field in model._meta.concrete_fields}
    values = columns | {"id": f"{base} + n"} | expressions
    numbers = f"WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count})"
    with across_users(write=True), connection.cursor() as cursor:
        cursor.execute(
            f"INSERT INTO {table} ({', '.join(columns.values())}) {numbers}"
            f" SELECT {', '.join(values.values())} FROM numbers, {table} WHERE id = {row.id}"
        )
        for reset in connection.ops.sequence_reset_sql(no_style(), [model]):
            cursor.execute(reset)
    for field in encrypted_fields(model):
        if plain := content(row, field):
            write_content(model, field, lambda _, plain=plain: plain, id__gt=base)
    return base + count


def add_turns(response, count, *, branches=False):
    """Copies of a response's turn and items: one after another at its session's end, or all its children."""
    [turn], base = rows(Turn, response_id=response["id"]), last_id(Turn)
    with across_users():
        tip = Turn.objects.filter(session_id=turn.session_id).latest("id").id
    parent = str(turn.id) if branches else f"CASE WHEN n = 1 THEN {tip} ELSE {base} + n - 1 END"
    response_id = f"'{turn.response_id[:-8]}' || (10000000 + {base} + n)"
    head = copy(turn, count, parent_id=parent, response_id=response_id)
    change(Turn, {"line_start": None if branches else turn.id}, id__gt=base)  # As each commit would have.
    # Ids must rise along a branch, so the two items of each turn are made in one statement.
    item = rows(Item, turn_id=turn.id)[0]
    copy(
        item,
        2 * count,
        turn_id=f"{base} + (n + 1) / 2",
        public_id=f"'msg_' || ({last_id(Item)} + n)",
        source="CASE WHEN mod(n, 2) = 1 THEN 'client' ELSE 'agent' END",
    )
    if turn.moves_head and not branches:
        change(Session, {"head_id": head}, id=turn.session_id)
    return f"{turn.response_id[:-8]}{10000000 + head}"


def add_conversations(count):
    [owner], base = owners(), last_id(Session)
    made = [
        Session(
            end_user_id=owner.id,
            tenant_id=owner.tenant_id,
            agent="plain",
            kind="conversation",
            key=f"c{base + number}",
            active_at=timezone.now() - timedelta(days=1, seconds=base + number),
        )
        for number in range(count)
    ]
    for session in made:
        session.stamp = codec.encode(owner, session.place("stamp"), b"")
        session.metadata = codec.stored(owner, session, "metadata", b"{}")
    with across_users(write=True):
        Session.objects.bulk_create(made)


def add_audit_entries(owner, count):
    """As `audit.record` would, in bulk."""
    keys = keyring.load()
    previous, made = AuditEntry.objects.order_by("id").last(), []
    for number in range(previous.id + 1, previous.id + 1 + count):
        entry = AuditEntry(id=number, at=timezone.now(), action="reveal", actor="test", reason=b"A ticket.")
        entry.tenant, entry.subject, entry.reason_digest = owner.tenant, owner.id, audit.reason_digest(entry)
        entry.mac = keyring.signature(keys, audit.PLACE, audit.chained_bytes(entry, previous.mac)).hex()
        made.append(previous := entry)
    AuditEntry.objects.bulk_create(made)
