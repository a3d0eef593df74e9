"""Fills a migrated, empty database by bulk SQL, in the shape that 30 days of real traffic would leave.

Each user has two conversations of equal length. Half of the users are in the tenant "default", and the rest
are spread over eight others, but for the first 100, who make up "dormant": the worst case for a newest-first
list. One turn in 50 has failed, one in 5 has a checkpoint, and one in 20 an approval with an audit entry.
Items and approvals are encrypted, but sessions are not stamped and the audit log is not chained: the rows
can be listed and shown, but not continued or verified.
"""

import json
from datetime import timedelta

from django.core.management.color import no_style
from django.db import connection
from django.utils import timezone

from checkpoints_app.models import Checkpoint, PruneRun
from sessions_app import codec, keyring
from sessions_app.models import Approval, AuditEntry, DailyUsage, EndUser, Item, Session, Tenant, Turn
from sessions_app.scopes import across_users
from tests.support.database import write_content

AGENTS = ("support", "refunds", "search")
DAYS = 30
_SAID = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Where is it? " * 8}]}
_CALL = {"type": "mcp_call", "name": "look_up", "arguments": "{}", "status": "completed", "output": "Here."}
_ASKED = {"type": "mcp_approval_request", "name": "pay", "arguments": "{}"}


def fill(turns, users):
    """User n is "user-n", session n has the key "talk-n", and turn n is "resp_n" with call id "call-n"."""
    sessions, length = 2 * users, turns // (2 * users)
    assert length * sessions == turns, "The turns must divide evenly among two sessions for each user."
    for name in ("dormant", *(f"tenant-{number}" for number in range(8))):
        Tenant.objects.create(name=name)
    default, dormant, first = (Tenant.objects.get(name=n).id for n in ("default", "dormant", "tenant-0"))

    Tenant.objects.update(created_at=timezone.now() - timedelta(DAYS + 1))

    def tenant_of(user):
        other = f"{first} + mod({user} / 2, 8)"
        return (
            f"CASE WHEN {user} <= 100 THEN {dormant} WHEN mod({user}, 2) = 0 THEN {default} ELSE {other} END"
        )

    def of_turn(turn):
        session = f"(({turn} - 1) / {length} + 1)"
        return {"end_user_id": f"(({session} + 1) / 2)", "session_id": session}

    _insert(EndUser, users, tenant_id=tenant_of("n"), user_id="'user-' || n", created_at=_when(users))
    _give_keys()
    _insert(
        Session,
        sessions,
        end_user_id="(n + 1) / 2",
        tenant_id=tenant_of("((n + 1) / 2)"),
        agent=f"'{AGENTS[0]}'",
        kind="'conversation'",
        key="'talk-' || n",
        head_id=f"n * {length}",
        checkpoint_count=str(length // 5),
        created_at=_when(sessions),
        active_at=_when(sessions),
    )
    _insert(
        Turn,
        turns,
        **of_turn("n"),
        tenant_id=tenant_of(of_turn("n")["end_user_id"]),
        parent_id=f"CASE WHEN mod(n - 1, {length}) > 0 THEN n - 1 END",
        response_id="'resp_' || n",
        call_id="'call-' || n",
        status="CASE WHEN mod(n, 50) = 1 THEN 'failed' ELSE 'completed' END",
        kept="mod(n, 50) <> 1",
        checkpoint="CASE WHEN mod(n, 5) = 0 THEN n END",
        created_at=_when(turns),
        finished_at=_when(turns),
    )
    write_content(Turn, "ending", lambda _: _json({"error": {"cause": "agent_error"}}), status="failed")
    _insert(
        Item,
        2 * turns,
        end_user_id=of_turn("((n + 1) / 2)")["end_user_id"],
        turn_id="(n + 1) / 2",
        public_id="CASE WHEN mod(n, 2) = 1 THEN 'msg_' ELSE 'mcp_' END || n",
        source="CASE WHEN mod(n, 2) = 1 THEN 'client' ELSE 'agent' END",
        size=f"CASE WHEN mod(n, 2) = 1 THEN {len(_json(_SAID))} ELSE {len(_json(_CALL))} END",
    )
    write_content(Item, "body", lambda row: _json(_SAID if row.source == "client" else _CALL))
    sizes = {"version": "0", "size": "400", "stored_size": "90"}
    _insert(Checkpoint, turns // 5, **of_turn("5 * n"), turn_id="5 * n", position="5 * n", **sizes)
    asking, asked = of_turn("20 * n"), turns // 20
    _insert(
        Approval,
        asked,
        **asking,
        tenant_id=tenant_of(asking["end_user_id"]),
        turn_id="20 * n",
        public_id="'mcpr_' || n",
        status="CASE WHEN mod(n, 3) = 0 THEN 'pending' ELSE 'denied' END",
        created_at=_when(asked),
        decided_at=f"CASE WHEN mod(n, 3) > 0 THEN {_when(asked)} END",
    )
    write_content(Approval, "item", lambda _: _json(_ASKED))
    _insert(
        AuditEntry,
        asked,
        at=_when(asked),
        action="CASE WHEN mod(n, 100) = 0 THEN 'reveal' ELSE 'approval.denied' END",
        actor="'end user'",
        tenant=f"(SELECT name FROM sessions_app_tenant WHERE id = {tenant_of(asking['end_user_id'])})",
        subject=asking["end_user_id"],
    )
    runs = DAYS * 144
    _insert(
        PruneRun, runs, started_at=_when(runs), finished_at=_when(runs), scheduled="TRUE", bytes_freed="n"
    )
    _roll_up(turns)
    if connection.vendor == "postgresql":  # As autovacuum would have. Nothing analyses SQLite in production.
        with connection.cursor() as cursor:
            cursor.execute("VACUUM ANALYZE")


def _insert(model, count, **expressions):
    """Rows 1 to `count`. Each expression is SQL in terms of `n`, and other columns get their default."""
    expressions, defaults = {"id": "n", **expressions}, {}
    for field in model._meta.concrete_fields:
        if field.column not in expressions:
            defaults[field.column] = field.get_db_prep_save(field.get_default(), connection)
    columns = ", ".join(f'"{column}"' for column in [*expressions, *defaults])
    values = ", ".join([*expressions.values(), *["%s"] * len(defaults)])
    numbers = f"WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count})"
    with across_users(write=True), connection.cursor() as cursor:
        statement = f"INSERT INTO {model._meta.db_table} ({columns}) {numbers} SELECT {values} FROM numbers"
        cursor.execute(statement, list(defaults.values()))
        for reset in connection.ops.sequence_reset_sql(no_style(), [model]):
            cursor.execute(reset)


def _when(count):
    """The time of row `n` out of `count`, which are spread evenly up to now."""
    seconds = f"({count} - n) * {DAYS * 86_400 / count:f}"
    if connection.vendor == "postgresql":
        return f"now() - {seconds} * interval '1 second'"
    return f"datetime('now', -({seconds}) || ' seconds')"


def _json(value):
    return json.dumps(value).encode()


def _give_keys():
    with across_users(write=True):
        keys, users = keyring.load(), EndUser.objects.values_list("id", "tenant__name", "user_id")
        values = [(codec.new_user_key(keys, *names), user) for user, *names in users]
        connection.cursor().executemany("UPDATE sessions_app_enduser SET data_key = %s WHERE id = %s", values)


def _roll_up(turns):
    today = timezone.now().date()
    cells = [
        {"tenant": tenant, "day": today - timedelta(back), "agent": agent, "shard": shard}
        for tenant in Tenant.objects.all()
        for back in range(DAYS)
        for agent in AGENTS
        for shard in range(16)
    ]
    each = max(turns // len(cells), 1)
    counts = {"turns": each, "failures": each // 50, "input_tokens": 90 * each, "output_tokens": 9 * each}
    DailyUsage.objects.bulk_create(DailyUsage(**cell, **counts) for cell in cells)
