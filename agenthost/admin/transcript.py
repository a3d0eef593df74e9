"""A session's tree of turns, laid out to be read: one branch after another, each in its own order."""

from collections import defaultdict
from dataclasses import dataclass, field

from django.db.models import QuerySet

from agenthost.admin import altered, cited_files, items, ratings
from agenthost.runtime import stored
from sessions_app import codec
from sessions_app.models import HeldContent, Item, Session, Turn
from sessions_app.scopes import Owner

# A longer session is laid out in parts of this many turns, so that a page costs the same in any session.
PART_TURNS = 200


@dataclass(kw_only=True, eq=False)
class Node:
    """A turn's place in its session."""

    id: int
    number: int
    # None if there is none, or if it is in an earlier part.
    parent: "Node | None"
    parent_id: int | None
    branch: int = 0
    starts_branch: bool = False
    # The first turn of each other branch that leaves from this one.
    forks: list["Node"] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class ShownTurn:
    node: Node
    turn: Turn
    entries: list[items.Entry]
    ratings: list[ratings.Shown]
    error: str
    # Both are empty until the content is revealed.
    instructions: str
    exception: str


def turns_of(session: Session) -> QuerySet[Turn]:
    """Needs `across_users()`. Naming the user too would make SQLite read each row, and not just the index."""
    return Turn.objects.filter(session_id=session.id).order_by("id")


def outline(session: Session, start: int) -> list[Node]:
    """One part's turns, in reading order. A failed turn that nothing continues stays where it was tried."""
    turns = turns_of(session)
    rows = list(turns.values_list("id", "parent_id", "kept")[start : start + PART_TURNS])
    continued = {parent_id for _, parent_id, _ in rows}
    nodes: dict[int | None, Node] = {}
    # Branches are numbered within their part, from its start, so that no two get the same number.
    first = start + 1
    tips: dict[int, int | None] = {first: rows[0][1] if rows else None}
    for number, (turn_id, parent_id, kept) in enumerate(rows, first):
        parent = nodes.get(parent_id)
        node = nodes[turn_id] = Node(id=turn_id, number=number, parent=parent, parent_id=parent_id)
        node.branch = parent.branch if parent else first
        if tips[node.branch] != parent_id:
            node.branch, node.starts_branch = len(tips) + first, True
            tips[node.branch] = parent_id
            if parent:
                parent.forks.append(node)
        if kept or turn_id in continued:
            tips[node.branch] = turn_id
    return sorted(nodes.values(), key=lambda node: (node.branch, node.number))


def node_of(session: Session, turn_id: int) -> Node | None:
    """One turn, without its neighbours. Needs `across_users()`."""
    if not turns_of(session).filter(id=turn_id).exists():
        return None
    number = turns_of(session).filter(id__lte=turn_id).count()
    return Node(id=turn_id, number=number, parent=None, parent_id=None)


def shown_turns(owner: Owner, nodes: list[Node], *, revealed: bool) -> list[ShownTurn]:
    """Needs `across_users()`. If the user were named too, SQLite would walk all of their items."""
    ids = [node.id for node in nodes]
    unread = ["state", "handover", *([] if revealed else ["request", "exception"])]
    turns = Turn.objects.of(owner).defer(*unread).in_bulk(ids)
    rows = items.readable(Item.objects.filter(turn_id__in=ids)).order_by("id")
    by_turn, numbers = defaultdict(list), {node.id: node.number for node in nodes}
    unstored = [turn.id for turn in turns.values() if not turn.stored]
    for entry in items.entries(owner, list(rows), revealed=revealed) + items.held_entries(owner, unstored):
        entry.asked_in = numbers.get(entry.approval.turn_id) if entry.approval else None
        by_turn[entry.row.turn_id].append(entry)
    rated = ratings.by_turn(owner, ids, revealed=revealed)
    return [
        _shown(owner, node, turn, by_turn[node.id], rated[node.id], revealed)
        for node in nodes
        if (turn := turns.get(node.id))  # A purge may have taken it since the outline was read.
    ]


def failure_cause(owner: Owner, turn: Turn) -> str:
    with altered.tolerating(owner):
        return str(stored.ending(owner, turn).get("error", {}).get("cause", ""))
    return altered.NOTE


def _shown(
    owner: Owner,
    node: Node,
    turn: Turn,
    entries: list[items.Entry],
    rated: list[ratings.Shown],
    revealed: bool,
) -> ShownTurn:
    instructions = exception = altered.NOTE if revealed else ""
    if revealed:
        held = None if turn.stored else HeldContent.objects.of(owner).filter(turn_id=turn.id).first()
        entries = items.revealed_entries(owner, held) if held else entries
        with altered.tolerating(owner):
            request = (
                stored.decode(codec.read(owner, held, "request")) if held else stored.request(owner, turn)
            )
            instructions = request.get("instructions") or ""
        with altered.tolerating(owner):
            exception = codec.read(owner, held or turn, "exception").decode(errors="replace")
        for entry in entries:
            entry.files = cited_files.find(owner, turn.session_id, entry.file_ids)
    error = failure_cause(owner, turn)
    return ShownTurn(
        node=node,
        turn=turn,
        entries=entries,
        ratings=rated,
        error=error,
        instructions=instructions,
        exception=exception,
    )
