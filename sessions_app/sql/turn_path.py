"""The statements that every turn runs. With the ORM in their place a turn takes 11.4 ms, and not 4.2."""

from collections.abc import Sequence
from datetime import date, datetime
from functools import cache
from typing import Any

from django.db.models.expressions import RawSQL

from sessions_app import clock
from sessions_app.cursors import fetch, is_postgresql, send
from sessions_app.database import connection
from sessions_app.models import DailyUsage, EndUser, Session, Turn, TurnSteps, UserUsage
from sessions_app.models.usage import COUNTS
from sessions_app.scopes import Owner
from sessions_app.sql import branches, rows

_UNREVOKED_KEYS = (
    "sessions_app_apikey k JOIN sessions_app_tenant t ON t.id = k.tenant_id"
    " WHERE NOT k.operator AND k.revoked_at IS NULL"
)
_HELD = "SELECT held_since IS NOT NULL FROM sessions_app_enduser WHERE id = %s AND NOT erasing"


def tenant_of_key(digest: str) -> str | None:
    """The tenant of a live key for the Responses API."""
    start = (
        f"SELECT t.name FROM {_UNREVOKED_KEYS} AND k.digest = %s AND (k.expires_at IS NULL OR k.expires_at >"
    )
    if is_postgresql():  # There, clock.now() could take a statement of its own.
        found = fetch(f"{start} statement_timestamp())", digest)
    else:
        found = fetch(f"{start} %s)", digest, connection.ops.adapt_datetimefield_value(clock.now()))
    return found[0][0] if found else None


def has_key(tenant: str) -> bool:
    return bool(fetch(f"SELECT 1 FROM {_UNREVOKED_KEYS} AND t.name = %s LIMIT 1", tenant))


def tenant_id(name: str) -> int | None:
    found = fetch("SELECT id FROM sessions_app_tenant WHERE name = %s", name)
    return found[0][0] if found else None


def kept_suspensions(first: str, second: str) -> set[str]:
    """Those of the two digests that are kept."""
    found = fetch("SELECT digest FROM sessions_app_keptsuspension WHERE digest IN (%s, %s)", first, second)
    return {digest for (digest,) in found}


def user_named(tenant: str, user_id: str, *, lock: bool) -> EndUser | None:
    """The transaction enters the user that this finds, as with `scopes.enter`."""
    entering = ", set_config('agenthost.end_user', a.id::text, true)" if is_postgresql() else ""
    where = "b.name = %s AND a.user_id = %s"
    return rows.one_with(EndUser, "tenant", where, tenant, user_id, lock=lock, also=entering)


def locked_user(owner: Owner) -> EndUser | None:
    return rows.one_with(EndUser, "tenant", "a.id = %s", owner.id, lock=True)


def lock_for_writing(owner: Owner) -> bool | None:
    """Lock the owner's row, and return whether a legal hold applies. None once their erasure has begun."""
    found = fetch(_HELD + (" FOR NO KEY UPDATE" if is_postgresql() else ""), owner.id)
    return bool(found[0][0]) if found else None


def lock_with_lease(owner: Owner, turn: Turn) -> bool | None:
    """As `lock_for_writing`, and also None if the turn has lost its lease."""
    if is_postgresql():  # By itself, so that the next statement sees what the lock's last holder wrote.
        send("SELECT FROM sessions_app_enduser WHERE id = %s FOR NO KEY UPDATE", owner.id)
    leased = "id = %s AND end_user_id = %s AND lease = %s AND status = 'in_progress'"
    found = fetch(
        f"{_HELD} AND EXISTS (SELECT 1 FROM sessions_app_turn WHERE {leased})",
        *(owner.id, turn.id, owner.id, turn.lease),
    )
    return bool(found[0][0]) if found else None


def turn_by_id(owner: Owner, turn_id: int) -> Turn | None:
    return rows.one_with(Turn, "session", "a.id = %s AND a.end_user_id = %s", turn_id, owner.id)


def visible_turn(owner: Owner, response_id: str) -> Turn | None:
    visible = "a.ran AND a.stored AND a.deleted_at IS NULL AND b.deleted_at IS NULL"
    where = f"a.response_id = %s AND a.end_user_id = %s AND {visible}"
    return rows.one_with(Turn, "session", where, response_id, owner.id)


def conversations(owner: Owner, key: str) -> list[Session]:
    found = fetch(
        f"SELECT {rows.columns(Session, 'a')} FROM sessions_app_session a"
        " WHERE key = %s AND end_user_id = %s AND kind = 'conversation' AND deleted_at IS NULL",
        key,
        owner.id,
    )
    return [rows.instance(Session, values) for values in found]


def latest_request(owner: Owner, retry_digest: str) -> tuple[int, str] | None:
    """The id and status of the newest turn with this digest."""
    where = "end_user_id = %s AND retry_digest = %s ORDER BY id DESC LIMIT 1"
    found = fetch(f"SELECT id, status FROM sessions_app_turn WHERE {where}", owner.id, retry_digest)
    return (found[0][0], found[0][1]) if found else None


def insert_steps(row: TurnSteps, session_id: int) -> bool:
    """Returns whether the SharedPrompt that the row names has yet to be stored."""
    if row.prompt is None:
        rows.insert_if_new(row)
        return False
    lacks = "NOT EXISTS (SELECT 1 FROM sessions_app_sharedprompt p WHERE p.session_id = %s AND p.digest = %s)"
    return any(answer for (answer,) in rows.insert_if_new(row, lacks, session_id, row.prompt))


def kept_ancestors(owner: Owner, tip_id: int | None, also: int | None = None) -> RawSQL:
    """A subquery for the ids of the turns whose items a child of `tip_id` inherits."""
    return RawSQL(
        f"{branches.walk()} SELECT id FROM branch WHERE kept UNION SELECT %s", [tip_id, owner.id, also or 0]
    )


def insert_items(owner: Owner, turn: Turn, source: str, items: Sequence[tuple[str, bytes, int]]) -> None:
    """Each item is a public id, a stored body and its plain size."""
    common = (owner.id, turn.id, str(source))
    for start in range(0, len(items), 1000):
        batch = items[start : start + 1000]
        send(
            "INSERT INTO sessions_app_item (end_user_id, turn_id, source, public_id, encrypted_body, size,"
            f" deleted) VALUES {', '.join(['(%s, %s, %s, %s, %s, %s, false)'] * len(batch))}",
            *[value for item in batch for value in (*common, *item)],
        )


def update_turn(owner: Owner, turn: Turn, **values: Any) -> None:
    new = rows.prepared(Turn, **values)
    changes = ", ".join(f'"{column}" = %s' for column in new)
    if "finished_at" in values and turn.parent_id:
        changes += f", line_start = {_line_start()}"
    send(
        f"UPDATE sessions_app_turn SET {changes} WHERE id = %s AND end_user_id = %s",
        *new.values(),
        turn.id,
        owner.id,
    )


def note_turn(owner: Owner, session_id: int, head_id: int | None, now: datetime) -> None:
    """Move a session's activity and head on, and flag it for pruning if it could have anything to prune."""
    send(
        "UPDATE sessions_app_session SET active_at = %s, head_id = COALESCE(%s, head_id), changed_at = CASE"
        " WHEN changed_at IS NULL AND (checkpoint_count > 0 OR EXISTS ("
        "   SELECT 1 FROM sessions_app_tenant t WHERE t.id = tenant_id AND t.resumable_turns IS NOT NULL"
        " )) THEN %s ELSE changed_at END WHERE id = %s AND end_user_id = %s",
        *rows.prepared(Session, active_at=now, head=head_id, changed_at=now).values(),
        *(session_id, owner.id),
    )


def next_checkpoint_position(owner: Owner, session_id: int, now: datetime) -> int:
    [(position,)] = fetch(
        "UPDATE sessions_app_session SET checkpoint_count = checkpoint_count + 1,"
        " changed_at = COALESCE(changed_at, %s) WHERE id = %s AND end_user_id = %s"
        " RETURNING checkpoint_count",
        *(*rows.prepared(Session, changed_at=now).values(), session_id, owner.id),
    )
    return int(position)


def add_usage(
    tenant_id: int, day: date, agent: str, shard: int, end_user_id: int | None, **counts: int
) -> None:
    """Add to a row of DailyUsage, and given a user, to their row of UserUsage."""
    cell = {"tenant": tenant_id, "day": day, "agent": agent, **dict.fromkeys(COUNTS, 0)}
    total = rows.prepared(DailyUsage, **cell | {"shard": shard, "denials": 0} | counts)
    to_total = _adding(DailyUsage, "tenant_id, day, agent, shard", *total)
    if end_user_id is None:
        send(to_total, *total.values())
        return
    share = {name: value for name, value in total.items() if name not in ("shard", "denials")}
    share["end_user_id"] = end_user_id
    to_share = _adding(UserUsage, "end_user_id, day, agent", *share)
    if is_postgresql():
        send(f"WITH share AS ({to_share}) {to_total}", *share.values(), *total.values())
    else:
        send(to_total, *total.values())
        send(to_share, *share.values())


@cache
def _adding(model: type[DailyUsage | UserUsage], key: str, *columns: str) -> str:
    """The statement that adds to a row's counts, and creates it on first use."""
    counts = [name for name in columns if name in (*COUNTS, "denials")]
    return (
        f"INSERT INTO {model._meta.db_table} AS used ({', '.join(columns)})"
        f" VALUES ({', '.join(['%s'] * len(columns))}) ON CONFLICT ({key}) DO UPDATE SET "
        + ", ".join(f"{name} = used.{name} + excluded.{name}" for name in counts)
    )


def _line_start() -> str:
    """In an update of a turn: its parent's line goes on if the session had no turn between the two."""
    this = "sessions_app_turn"
    before = (
        f"(t.session_id, t.id) < ({this}.session_id, {this}.id) ORDER BY t.session_id DESC, t.id DESC"
        if is_postgresql()
        else f"t.session_id = {this}.session_id AND t.id < {this}.id ORDER BY t.id DESC"
    )
    return (
        f"(SELECT CASE WHEN t.id = {this}.parent_id THEN COALESCE(t.line_start, t.id) END"
        f" FROM sessions_app_turn t WHERE {before} LIMIT 1)"
    )
