"""All hand-written SQL: the statements that every turn runs, where building an ORM query would cost
ten times as much as running it. Each statement on user data names its end user, as a scoped store must.
"""

from collections.abc import Iterable, Sequence
from datetime import date, datetime
from functools import cache
from typing import Any, TypeVar

from django.db import DEFAULT_DB_ALIAS, connections, models
from django.db.models.base import ModelState
from django.db.models.expressions import RawSQL

from sessions_app import driver
from sessions_app.models import EndUser, Session, Tenant, Turn, UserData
from sessions_app.scopes import Owner

Row = TypeVar("Row", bound=models.Model)
# Its turn's id, source, public id and body.
StoredItem = tuple[int, str, str, bytes]
_LIVE_KEYS = (
    "sessions_app_apikey k JOIN sessions_app_tenant t ON t.id = k.tenant_id"
    " WHERE NOT k.operator AND k.revoked_at IS NULL"
)


def tenant_of_key(digest: str) -> str | None:
    """The tenant of a live key for the Responses API."""
    found = driver.run(f"SELECT t.name FROM {_LIVE_KEYS} AND k.digest = %s", digest)
    return found[0][0] if found else None


def has_key(tenant: str) -> bool:
    return bool(driver.run(f"SELECT 1 FROM {_LIVE_KEYS} AND t.name = %s LIMIT 1", tenant))


def user_named(tenant: str, user_id: str, *, lock: bool) -> EndUser | None:
    """The transaction enters the user that this finds, as with `scopes.enter`."""
    entering = ", set_config('agenthost.end_user', a.id::text, true)" if driver.is_postgresql() else ""
    where = "b.name = %s AND a.user_id = %s"
    return _one_with(EndUser, "tenant", Tenant, where, tenant, user_id, lock=lock, also=entering)


def locked_user(owner: Owner) -> EndUser | None:
    return _one_with(EndUser, "tenant", Tenant, "a.id = %s", owner.id, lock=True)


def lock_for_writing(owner: Owner) -> bool | None:
    """Lock the owner's row, and return whether a legal hold applies. None once their erasure has begun."""
    found = driver.run(
        "SELECT held_since IS NOT NULL FROM sessions_app_enduser WHERE id = %s AND NOT erasing"
        + (" FOR NO KEY UPDATE" if driver.is_postgresql() else ""),
        owner.id,
    )
    return bool(found[0][0]) if found else None


def turn_by_id(owner: Owner, turn_id: int) -> Turn | None:
    return _one_with(Turn, "session", Session, "a.id = %s AND a.end_user_id = %s", turn_id, owner.id)


def visible_turn(owner: Owner, response_id: str) -> Turn | None:
    visible = "a.ran AND a.stored AND a.deleted_at IS NULL AND b.deleted_at IS NULL"
    where = f"a.response_id = %s AND a.end_user_id = %s AND {visible}"
    return _one_with(Turn, "session", Session, where, response_id, owner.id)


def conversations(owner: Owner, key: str) -> list[Session]:
    found = driver.run(
        f"SELECT {_columns(Session, 'a')} FROM sessions_app_session a"
        " WHERE key = %s AND end_user_id = %s AND kind = 'conversation' AND deleted_at IS NULL",
        key,
        owner.id,
    )
    return [_instance(Session, values) for values in found]


def is_leased(owner: Owner, turn: Turn) -> bool:
    where = "id = %s AND end_user_id = %s AND lease = %s AND status = 'in_progress'"
    return bool(driver.run(f"SELECT 1 FROM sessions_app_turn WHERE {where}", turn.id, owner.id, turn.lease))


def kept_ancestors(owner: Owner, tip_id: int | None, also: int | None = None) -> RawSQL:
    """A subquery for the ids of the turns whose items a child of `tip_id` inherits."""
    return RawSQL(
        f"{_branch()} SELECT id FROM branch WHERE kept UNION SELECT %s", [tip_id, owner.id, also or 0]
    )


def history(owner: Owner, tip_id: int) -> tuple[bytes, Iterable[tuple[bytes, int]]]:
    """A branch's stored items, joined, with the place and length of each.

    The drivers give up the GIL for each row, so this is one row.
    """
    columns = (
        "encrypted_body AS body,"
        " 'item/' || turn_id || '/' || source || '/' || public_id || ' ' || length(encrypted_body) AS about"
    )
    if driver.is_postgresql():
        joined = (
            "SELECT string_agg(body, ''), string_agg(about, ' ') FROM (SELECT i.* FROM branch,"
            f" LATERAL (SELECT id, {columns} FROM sessions_app_item"
            " WHERE turn_id = branch.id AND NOT deleted OFFSET 0) i WHERE kept ORDER BY i.id) ordered"
        )
    else:  # SQLite joins in the order written, and keeps the order of a subquery that feeds an aggregate.
        # Only the ids are sorted, since a sort of long bodies spills to a temporary file.
        ids = "SELECT i.id FROM branch CROSS JOIN sessions_app_item i WHERE kept AND turn_id = branch.id"
        joined = (
            "SELECT CAST(group_concat(body, '') AS BLOB), group_concat(about, ' ') FROM"
            f" (SELECT {columns} FROM sessions_app_item WHERE id IN ({ids}) AND NOT deleted ORDER BY id)"
        )
    [(bodies, about)] = driver.run(f"{_branch()} {joined}", tip_id, owner.id, binary=True)
    words = (about or "").encode().split()
    return bodies or b"", zip(words[::2], map(int, words[1::2]), strict=True)


def history_bytes(owner: Owner, tip_id: int) -> int:
    size = "SELECT sum(size) FROM sessions_app_item WHERE turn_id = branch.id AND NOT deleted"
    [(total,)] = driver.run(f"{_branch()} SELECT sum(({size})) FROM branch WHERE kept", tip_id, owner.id)
    return int(total or 0)


# In the next statements a `+` keeps the planner off the index by user, which would walk all of their rows.


def kept_turns(
    owner: Owner, session_id: int, first: int, last: int, limit: int, *, ascending: bool, branches: bool
) -> list[int]:
    """The ids of a session's turns from `first` to `last`. A conversation's `branches` move no head."""
    order = "ASC" if ascending else "DESC"
    rest = f"+end_user_id = %s AND kept{'' if branches else ' AND (moves_head OR NOT ran)'}"
    if not driver.is_postgresql():
        found = driver.run(
            f"SELECT id FROM sessions_app_turn WHERE session_id = %s AND id BETWEEN %s AND %s AND {rest}"
            f" ORDER BY id {order} LIMIT %s",
            *(session_id, first, last, owner.id, limit),
        )
        return [turn_id for (turn_id,) in found]
    # PostgreSQL takes each condition to leave few rows, and would read and sort all of the session's. Only
    # one index has this order.
    sorting = "SELECT set_config('enable_sort', %s, true), set_config('enable_incremental_sort', %s, true)"
    driver.run(sorting, "off", "off")
    found = driver.run(
        "SELECT id FROM sessions_app_turn WHERE (session_id, id) >= (%s, %s) AND (session_id, id) <= (%s, %s)"
        f" AND {rest} ORDER BY session_id {order}, id {order} LIMIT %s",
        *(session_id, first, session_id, last, owner.id, limit),
    )
    driver.run(sorting, None, None)
    return [turn_id for (turn_id,) in found]


def lines(owner: Owner, tip_id: int, limit: int) -> list[tuple[int, int | None, bool, bool]]:
    """A branch from its tip, skipping to each `line_start`. Both databases stop at the limit.

    Each row has a turn's id, the next row's id, the turn's `kept`, and whether turns may lie between the two.
    """
    columns = "t.id, COALESCE(t.line_start, t.parent_id), t.kept, t.line_start IS NOT NULL, t.end_user_id"
    fenced = "LATERAL (SELECT * FROM sessions_app_turn WHERE id = line.next_id OFFSET 0)"
    return driver.run(
        "WITH RECURSIVE line(id, next_id, kept, skips, end_user_id) AS ("
        f" SELECT {columns} FROM sessions_app_turn t WHERE id = %s AND end_user_id = %s UNION ALL"
        f" SELECT {columns} FROM line, {fenced if driver.is_postgresql() else 'sessions_app_turn'} t"
        " WHERE t.id = line.next_id AND t.end_user_id = line.end_user_id)"
        " SELECT id, next_id, kept, skips FROM line LIMIT %s",
        *(tip_id, owner.id, limit),
    )


def item_sizes(
    owner: Owner, turn_ids: Sequence[int], first: int, last: int, limit: int, *, ascending: bool
) -> list[tuple[int, int]]:
    """The id and size of these turns' visible items, from `first` to `last`."""
    column = _item_id()
    return driver.run(
        "SELECT id, size FROM sessions_app_item"
        f" WHERE turn_id IN ({', '.join(['%s'] * len(turn_ids))})"
        f" AND +end_user_id = %s AND {column} BETWEEN %s AND %s AND NOT deleted"
        f" ORDER BY {column} {'ASC' if ascending else 'DESC'} LIMIT %s",
        *(*turn_ids, owner.id, first, last, limit),
    )


def stored_items(owner: Owner, ids: Sequence[int]) -> list[StoredItem]:
    """Oldest first. One that has been deleted meanwhile is left out."""
    return driver.run(
        "SELECT turn_id, source, public_id, encrypted_body FROM sessions_app_item"
        f" WHERE id IN ({', '.join(['%s'] * len(ids)) or 'NULL'})"
        " AND +end_user_id = %s AND NOT deleted ORDER BY id",
        *(*ids, owner.id),
    )


def running_heads(owner: Owner, session_ids: Sequence[int]) -> list[tuple[int, str]]:
    """For those of the conversations that are running a turn, its response id."""
    return driver.run(
        "SELECT session_id, response_id FROM sessions_app_turn"
        " WHERE moves_head AND lease_expires_at IS NOT NULL"
        f" AND session_id IN ({', '.join(['%s'] * len(session_ids)) or 'NULL'}) AND +end_user_id = %s",
        *(*session_ids, owner.id),
    )


def first_output(owner: Owner, turn_id: int) -> int | None:
    where = "turn_id = %s AND +end_user_id = %s AND source = 'agent'"
    [(item_id,)] = driver.run(
        f"SELECT min({_item_id()}) FROM sessions_app_item WHERE {where}", turn_id, owner.id
    )
    return int(item_id) if item_id else None


def first_input(owner: Owner, session_id: int) -> list[StoredItem]:
    """The first item that is left of those that a client sent to a session."""
    first = (
        f"SELECT min({_item_id()}) FROM sessions_app_item"
        " WHERE turn_id = t.id AND source = 'client' AND NOT deleted"
    )
    return driver.run(
        "SELECT turn_id, source, public_id, encrypted_body FROM sessions_app_item"
        f" WHERE id = (SELECT ({first}) FROM sessions_app_turn t WHERE"
        f" session_id = %s AND +end_user_id = %s AND ({first}) IS NOT NULL ORDER BY t.id LIMIT 1)",
        *(session_id, owner.id),
    )


def insert(row: UserData) -> None:
    """`row.save()` for a new row, without signals."""
    connection, fields = connections[DEFAULT_DB_ALIAS], _fields(type(row))[1:]
    values = [_prepared(field, getattr(row, field.attname), connection) for field in fields]
    [(row.pk,)] = driver.run(_insert_into(type(row)), *values)
    row._state.adding, row._state.db = False, DEFAULT_DB_ALIAS


def insert_items(owner: Owner, turn: Turn, source: str, items: Sequence[tuple[str, bytes, int]]) -> None:
    """Each item is a public id, a stored body and its plain size."""
    for start in range(0, len(items), 1000):
        rows = [(owner.id, turn.id, source, *item) for item in items[start : start + 1000]]
        driver.run(
            "INSERT INTO sessions_app_item"
            " (end_user_id, turn_id, source, public_id, encrypted_body, size, deleted) VALUES "
            + ", ".join(["(%s, %s, %s, %s, %s, %s, FALSE)"] * len(rows)),
            *(value for row in rows for value in row),
        )


def update_turn(owner: Owner, turn: Turn, **values: Any) -> None:
    connection, fields = connections[DEFAULT_DB_ALIAS], [f for f in _fields(Turn) if f.name in values]
    changes = ", ".join(f'"{field.column}" = %s' for field in fields)
    if "finished_at" in values and turn.parent_id:
        changes += f", line_start = {_line_start()}"
    prepared = (_prepared(field, values[field.name], connection) for field in fields)
    driver.run(
        f"UPDATE sessions_app_turn SET {changes} WHERE id = %s AND end_user_id = %s",
        *prepared,
        turn.id,
        owner.id,
    )


def note_turn(owner: Owner, session_id: int, head_id: int | None, now: datetime) -> None:
    """Move a session's activity and head on, and flag it for pruning if it could have anything to prune."""
    driver.run(
        "UPDATE sessions_app_session SET active_at = %s, head_id = COALESCE(%s, head_id), changed_at = CASE"
        " WHEN changed_at IS NULL AND (checkpoint_count > 0 OR EXISTS ("
        "   SELECT 1 FROM sessions_app_tenant t WHERE t.id = tenant_id AND t.resumable_turns IS NOT NULL"
        " )) THEN %s ELSE changed_at END WHERE id = %s AND end_user_id = %s",
        _moment(now),
        head_id,
        _moment(now),
        session_id,
        owner.id,
    )


def next_checkpoint_position(owner: Owner, session_id: int, now: datetime) -> int:
    [(position,)] = driver.run(
        "UPDATE sessions_app_session SET checkpoint_count = checkpoint_count + 1,"
        " changed_at = COALESCE(changed_at, %s) WHERE id = %s AND end_user_id = %s"
        " RETURNING checkpoint_count",
        _moment(now),
        session_id,
        owner.id,
    )
    return int(position)


def add_usage(tenant_id: int, day: date, agent: str, shard: int, **counts: int) -> None:
    """Add to a row of DailyUsage, which springs up on first use."""
    names = ("turns", "failures", "denials", "input_tokens", "output_tokens")
    driver.run(
        f"INSERT INTO sessions_app_dailyusage AS used (tenant_id, day, agent, shard, {', '.join(names)})"
        " VALUES (%s, %s, %s, %s, %s, %s, %s, %s, %s)"
        " ON CONFLICT (tenant_id, day, agent, shard) DO UPDATE SET "
        + ", ".join(f"{name} = used.{name} + excluded.{name}" for name in names),
        *(tenant_id, day.isoformat(), agent, shard),
        *(counts.get(name, 0) for name in names),
    )


def add_user_tokens(owner: Owner, day: date, tokens: int) -> None:
    driver.run(
        "UPDATE sessions_app_enduser SET tokens_day = %s,"
        " tokens_used = CASE WHEN tokens_day = %s THEN tokens_used ELSE 0 END + %s WHERE id = %s",
        *(day.isoformat(), day.isoformat(), tokens, owner.id),
    )


def _item_id() -> str:
    """The column to order a turn's items by. PostgreSQL would read the whole table in the order of `id`."""
    return "+id" if driver.is_postgresql() else "id"


def _line_start() -> str:
    """In an update of a turn: its parent's line goes on if the session had no turn between the two."""
    this = "sessions_app_turn"
    before = (
        f"(t.session_id, t.id) < ({this}.session_id, {this}.id) ORDER BY t.session_id DESC, t.id DESC"
        if driver.is_postgresql()
        else f"t.session_id = {this}.session_id AND t.id < {this}.id ORDER BY t.id DESC"
    )
    return (
        f"(SELECT CASE WHEN t.id = {this}.parent_id THEN COALESCE(t.line_start, t.id) END"
        f" FROM sessions_app_turn t WHERE {before} LIMIT 1)"
    )


def _branch() -> str:
    """The table `branch`: a turn and its ancestors, given its id and its end user's."""
    # Unfenced, PostgreSQL may scan all of the user's turns at each step.
    fenced = "LATERAL (SELECT * FROM sessions_app_turn WHERE id = branch.parent_id OFFSET 0)"
    return (
        "WITH RECURSIVE branch(id, parent_id, kept, end_user_id) AS ("
        " SELECT id, parent_id, kept, end_user_id FROM sessions_app_turn WHERE id = %s AND end_user_id = %s"
        " UNION ALL SELECT t.id, t.parent_id, t.kept, t.end_user_id"
        f" FROM branch, {fenced if driver.is_postgresql() else 'sessions_app_turn'} t"
        " WHERE t.id = branch.parent_id AND t.end_user_id = branch.end_user_id)"
    )


def _one_with(
    model: type[Row],
    link: str,
    linked: type[models.Model],
    where: str,
    *parameters: Any,
    lock: bool = False,
    also: str = "",
) -> Row | None:
    """One row of `model`, called `a` in `where`, with the row that `link` points at, called `b`."""
    found = driver.run(
        f"SELECT {_columns(model, 'a')}, {_columns(linked, 'b')}{also} FROM {model._meta.db_table} a"
        f" JOIN {linked._meta.db_table} b ON b.id = a.{link}_id WHERE {where}"
        + (" FOR NO KEY UPDATE OF a" if lock and driver.is_postgresql() else ""),
        *parameters,
    )
    if not found:
        return None
    width = len(_fields(model))
    row = _instance(model, found[0][:width])
    setattr(row, link, _instance(linked, found[0][width : width + len(_fields(linked))]))
    return row


def _instance(model: type[Row], stored: Iterable[Any]) -> Row:
    """`model.from_db()`, less the signals and descriptors that make it cost more than the query."""
    connection, values = connections[DEFAULT_DB_ALIAS], list(stored)
    for index, column, convert in _converters(model):
        if values[index] is not None:
            values[index] = convert(values[index], column, connection)
    row = model.__new__(model)
    vars(row).update(zip(_attribute_names(model), values, strict=True), _state=ModelState())
    row._state.adding, row._state.db = False, DEFAULT_DB_ALIAS
    return row


def _prepared(field: Any, value: Any, connection: Any) -> Any:
    """Both drivers take anything but a moment or JSON as it is."""
    return field.get_db_prep_save(value, connection) if isinstance(value, datetime | list | dict) else value


@cache
def _insert_into(model: type[models.Model]) -> str:
    columns = [f'"{field.column}"' for field in _fields(model)[1:]]
    marks = ", ".join(["%s"] * len(columns))
    return f"INSERT INTO {model._meta.db_table} ({', '.join(columns)}) VALUES ({marks}) RETURNING id"


@cache
def _converters(model: type[models.Model]) -> list[tuple[int, Any, Any]]:
    """What the ORM would apply to each column. They depend on the database's kind, not on the connection."""
    connection = connections[DEFAULT_DB_ALIAS]
    columns = [field.get_col(model._meta.db_table) for field in _fields(model)]
    return [
        (index, column, convert)
        for index, column in enumerate(columns)
        for convert in connection.ops.get_db_converters(column) + column.get_db_converters(connection)
    ]


@cache
def _columns(model: type[models.Model], alias: str) -> str:
    return ", ".join(f'{alias}."{field.column}"' for field in _fields(model))


@cache
def _attribute_names(model: type[models.Model]) -> list[str]:
    return [field.attname for field in _fields(model)]


def _fields(model: type[models.Model]) -> Sequence[Any]:
    """The primary key comes first."""
    return model._meta.concrete_fields


def _moment(value: datetime) -> Any:
    return connections[DEFAULT_DB_ALIAS].ops.adapt_datetimefield_value(value)
