"""Statements for lists, which the planners must be steered through to read no more than a page.

A `+` before a column keeps them off its index. The one by user would walk all of that user's rows.
"""

from collections.abc import Sequence

from sessions_app.cursors import fetch, is_postgresql
from sessions_app.scopes import Owner

# Its turn's id, source, public id and body.
StoredItem = tuple[int, str, str, bytes]


def kept_turns(
    owner: Owner, session_id: int, first: int, last: int, limit: int, *, ascending: bool, branches: bool
) -> list[int]:
    """The ids of a session's turns from `first` to `last`. A conversation's `branches` move no head."""
    order = "ASC" if ascending else "DESC"
    rest = f"+end_user_id = %s AND kept{'' if branches else ' AND (moves_head OR NOT ran)'}"
    if not is_postgresql():
        found = fetch(
            f"SELECT id FROM sessions_app_turn WHERE session_id = %s AND id BETWEEN %s AND %s AND {rest}"
            f" ORDER BY id {order} LIMIT %s",
            *(session_id, first, last, owner.id, limit),
        )
        return [turn_id for (turn_id,) in found]
    # PostgreSQL takes each condition to leave few rows, and would read and sort all of the session's. Only
    # one index has this order.
    sorting = "SELECT set_config('enable_sort', %s, true), set_config('enable_incremental_sort', %s, true)"
    fetch(sorting, "off", "off")
    found = fetch(
        "SELECT id FROM sessions_app_turn WHERE (session_id, id) >= (%s, %s) AND (session_id, id) <= (%s, %s)"
        f" AND {rest} ORDER BY session_id {order}, id {order} LIMIT %s",
        *(session_id, first, session_id, last, owner.id, limit),
    )
    fetch(sorting, None, None)
    return [turn_id for (turn_id,) in found]


def lines(owner: Owner, tip_id: int, limit: int) -> list[tuple[int, int | None, bool, bool]]:
    """A branch from its tip, skipping to each `line_start`. Both databases stop at the limit.

    Each row has a turn's id, the next row's id, the turn's `kept`, and whether turns may lie between the two.
    """
    columns = "t.id, COALESCE(t.line_start, t.parent_id), t.kept, t.line_start IS NOT NULL, t.end_user_id"
    fenced = "LATERAL (SELECT * FROM sessions_app_turn WHERE id = line.next_id OFFSET 0)"
    return fetch(
        "WITH RECURSIVE line(id, next_id, kept, skips, end_user_id) AS ("
        f" SELECT {columns} FROM sessions_app_turn t WHERE id = %s AND end_user_id = %s UNION ALL"
        f" SELECT {columns} FROM line, {fenced if is_postgresql() else 'sessions_app_turn'} t"
        " WHERE t.id = line.next_id AND t.end_user_id = line.end_user_id)"
        " SELECT id, next_id, kept, skips FROM line LIMIT %s",
        *(tip_id, owner.id, limit),
    )


def item_sizes(
    owner: Owner, turn_ids: Sequence[int], first: int, last: int, limit: int, *, ascending: bool
) -> list[tuple[int, int]]:
    """The id and size of these turns' visible items, from `first` to `last`."""
    column = _item_id()
    return fetch(
        "SELECT id, size FROM sessions_app_item"
        f" WHERE turn_id IN ({', '.join(['%s'] * len(turn_ids))})"
        f" AND +end_user_id = %s AND {column} BETWEEN %s AND %s AND NOT deleted"
        f" ORDER BY {column} {'ASC' if ascending else 'DESC'} LIMIT %s",
        *(*turn_ids, owner.id, first, last, limit),
    )


def stored_items(owner: Owner, ids: Sequence[int]) -> list[StoredItem]:
    """Oldest first. One that has been deleted meanwhile is left out."""
    return fetch(
        "SELECT turn_id, source, public_id, encrypted_body FROM sessions_app_item"
        f" WHERE id IN ({', '.join(['%s'] * len(ids)) or 'NULL'})"
        " AND +end_user_id = %s AND NOT deleted ORDER BY id",
        *(*ids, owner.id),
    )


def running_heads(owner: Owner, session_ids: Sequence[int]) -> list[tuple[int, str]]:
    """For those of the conversations that are running a turn, its response id."""
    return fetch(
        "SELECT session_id, response_id FROM sessions_app_turn"
        " WHERE moves_head AND lease_expires_at IS NOT NULL"
        f" AND session_id IN ({', '.join(['%s'] * len(session_ids)) or 'NULL'}) AND +end_user_id = %s",
        *(*session_ids, owner.id),
    )


def first_output(owner: Owner, turn_id: int) -> int | None:
    where = "turn_id = %s AND +end_user_id = %s AND source = 'agent'"
    [(item_id,)] = fetch(f"SELECT min({_item_id()}) FROM sessions_app_item WHERE {where}", turn_id, owner.id)
    return int(item_id) if item_id else None


def first_input(owner: Owner, session_id: int) -> list[StoredItem]:
    """The first item that is left of those that a client sent to a session, and has not undone."""
    first = (
        f"SELECT min({_item_id()}) FROM sessions_app_item"
        " WHERE turn_id = t.id AND source = 'client' AND NOT deleted"
    )
    is_own = "moves_head OR NOT ran OR (SELECT replayed FROM sessions_app_session WHERE id = t.session_id)"
    return fetch(
        "SELECT turn_id, source, public_id, encrypted_body FROM sessions_app_item"
        f" WHERE id = (SELECT ({first}) FROM sessions_app_turn t WHERE session_id = %s AND +end_user_id = %s"
        f" AND ({is_own}) AND ({first}) IS NOT NULL ORDER BY t.id LIMIT 1)",
        *(session_id, owner.id),
    )


def _item_id() -> str:
    """The column to order a turn's items by. PostgreSQL would read the whole table in the order of `id`."""
    return "+id" if is_postgresql() else "id"
