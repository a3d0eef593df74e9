"""Statements that walk from a turn through its ancestors."""

from collections.abc import Iterable

from sessions_app.cursors import fetch, is_postgresql
from sessions_app.scopes import Owner

# Stored values that follow one another, with the place and length of each.
Joined = tuple[bytes, Iterable[tuple[bytes, int]]]
# A turn's id, response id, status and lease.
Ending = tuple[int, str, str, int | None]


def history(owner: Owner, tip_id: int) -> Joined:
    """A branch's stored items. The drivers give up the GIL for each row, so this is one row."""
    [(bodies, about)] = fetch(f"{walk()} SELECT {_joined_items('kept')}", tip_id, owner.id, binary=True)
    return _split(bodies, about)


def history_since(owner: Owner, tip_id: int, ancestor: Ending) -> Joined | None:
    """The part of `history` after `ancestor`. None unless that is on the branch, and has ended just so."""
    turn_id, response_id, status, lease = ancestor
    same = (
        "SELECT 1 FROM sessions_app_turn WHERE id = %s AND response_id || status || COALESCE(lease, 0) = %s"
    )
    link = f"link AS (SELECT 1 FROM branch WHERE parent_id = %s AND EXISTS ({same}))"
    links = "EXISTS (SELECT 1 FROM link)"
    items = _joined_items(f"kept AND {links}")
    [(is_linked, bodies, about)] = fetch(
        f"{walk(' AND branch.parent_id > %s')}, {link} SELECT {links}, {items}",
        *(tip_id, owner.id, turn_id, turn_id, turn_id, f"{response_id}{status}{lease or 0}"),
        binary=True,
    )
    return _split(bodies, about) if is_linked else None


def _joined_items(where: str) -> str:
    """What follows SELECT: the joined items of those turns of `branch`, and their places and lengths."""
    columns = (
        "encrypted_body AS body,"
        " 'item/' || turn_id || '/' || source || '/' || public_id || ' ' || length(encrypted_body) AS about"
    )
    if is_postgresql():
        return (
            "string_agg(body, ''), string_agg(about, ' ') FROM (SELECT i.* FROM branch,"
            f" LATERAL (SELECT id, {columns} FROM sessions_app_item"
            f" WHERE turn_id = branch.id AND NOT deleted OFFSET 0) i WHERE {where} ORDER BY i.id) ordered"
        )
    # SQLite joins in the order written, and keeps the order of a subquery that feeds an aggregate.
    # Only the ids are sorted, since a sort of long bodies spills to a temporary file.
    ids = f"SELECT i.id FROM branch CROSS JOIN sessions_app_item i WHERE {where} AND turn_id = branch.id"
    return (
        "CAST(group_concat(body, '') AS BLOB), group_concat(about, ' ') FROM"
        f" (SELECT {columns} FROM sessions_app_item WHERE id IN ({ids}) AND NOT deleted ORDER BY id)"
    )


def _split(bodies: bytes | None, about: str | None) -> Joined:
    words = (about or "").encode().split()
    return bodies or b"", zip(words[::2], map(int, words[1::2]), strict=True)


def history_bytes(owner: Owner, tip_id: int) -> int:
    size = "SELECT sum(size) FROM sessions_app_item WHERE turn_id = branch.id AND NOT deleted"
    [(total,)] = fetch(f"{walk()} SELECT sum(({size})) FROM branch WHERE kept", tip_id, owner.id)
    return int(total or 0)


def walk(also: str = "") -> str:
    """The table `branch`: a turn and its ancestors, given its id and its end user's."""
    # Unfenced, PostgreSQL may scan all of the user's turns at each step.
    fenced = "LATERAL (SELECT * FROM sessions_app_turn WHERE id = branch.parent_id OFFSET 0)"
    return (
        "WITH RECURSIVE branch(id, parent_id, kept, end_user_id) AS ("
        " SELECT id, parent_id, kept, end_user_id FROM sessions_app_turn WHERE id = %s AND end_user_id = %s"
        " UNION ALL SELECT t.id, t.parent_id, t.kept, t.end_user_id"
        f" FROM branch, {fenced if is_postgresql() else 'sessions_app_turn'} t"
        f" WHERE t.id = branch.parent_id AND t.end_user_id = branch.end_user_id{also})"
    )
