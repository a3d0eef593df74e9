"""A session's tree of turns, laid out to be read, and cut into pages.

The current branch runs from the first page to the last. Each other branch stands where it leaves that one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from django.core.paginator import Page, Paginator
from django.db.models import Q, QuerySet

from sessions_app.models import Session, Turn

TURNS_PER_PAGE = 25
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
    # True if its branch began earlier, and another one was shown in between.
    resumes_branch: bool = False
    # True if the current branch is known not to pass through it.
    is_aside: bool = False
    # The first turn of each other branch that leaves from this one.
    forks: list["Node"] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Place:
    """Where a reader is in a session."""

    page: "Page[Any]"
    # 0 in a session of several parts.
    branches: int
    # The ids of the current branch's newest turn, and of the turn to scroll to.
    newest: int | None
    target: int | None


def find(session: Session, *, page_number: int, turn_id: int) -> Place:
    """The page with this number, or else with this turn, or else with the newest. Needs `across_users()`."""
    turns, newest = _turns_of(session), _newest(session)
    paginator: Paginator[Any] = Paginator(range(turns.count()), TURNS_PER_PAGE)
    page, target = paginator.get_page(page_number or 1), None
    if not page_number:
        target = turn_id if turn_id and turns.filter(id=turn_id).exists() else newest
    position = turns.filter(id__lt=target).count() if target else max(page.start_index() - 1, 0)
    start = position // PART_TURNS * PART_TURNS
    nodes = _part(session, start, newest)
    if target:
        position = start + next((index for index, node in enumerate(nodes) if node.id == target), 0)
        page = paginator.get_page(position // TURNS_PER_PAGE + 1)
    page.object_list = nodes[(page.number - 1) * TURNS_PER_PAGE - start :][:TURNS_PER_PAGE]
    branches = len({node.branch for node in nodes}) if paginator.count <= PART_TURNS else 0
    return Place(page=page, branches=branches, newest=newest, target=target)


def node_of(session: Session, turn_id: int) -> Node | None:
    """One turn, without its neighbours. Needs `across_users()`."""
    if not _turns_of(session).filter(id=turn_id).exists():
        return None
    number = _turns_of(session).filter(id__lte=turn_id).count()
    return Node(id=turn_id, number=number, parent=None, parent_id=None)


def _turns_of(session: Session) -> QuerySet[Turn]:
    """Naming the user too would make SQLite read each row, and not just the index."""
    return Turn.objects.filter(session_id=session.id).order_by("id")


def _newest(session: Session) -> int | None:
    """A conversation's head, or the last try after it. A chain has no head, so its last turn."""
    turns = _turns_of(session)
    if head := session.head_id:
        turns = turns.filter(Q(id=head) | Q(parent_id=head, kept=False), id__gte=head)
    return turns.values_list("id", flat=True).last()


def _part(session: Session, start: int, newest: int | None) -> list[Node]:
    """One part's turns, in reading order."""
    turns = _turns_of(session).values_list("id", "parent_id", "kept")
    rows = list(turns[max(start - 1, 0) : start + PART_TURNS])
    before_id, before_parent_id, is_kept = rows.pop(0) if start and rows else (None, None, False)
    if not rows:
        return []
    nodes = _in_branches(rows, start + 1)
    if start and rows[0][1] != before_id and (is_kept or rows[0][1] != before_parent_id):
        nodes[rows[0][0]].starts_branch = True  # It does not go on where the part before ended.
    has_newest = newest in nodes
    # Only a walk through the later parts could tell where the current branch leaves an earlier one.
    line, on_line = set(), nodes.get(newest if has_newest else rows[-1][0])
    while on_line:
        line.add(on_line)
        on_line = on_line.parent
    leaves_at: dict[Node | None, int] = {None: 0}
    for node, (_, _, kept) in zip(nodes.values(), rows, strict=True):
        leaves_at[node] = node.number if node in line else leaves_at[node.parent]
        node.is_aside = has_newest and kept and node not in line
    ordered = sorted(
        nodes.values(), key=lambda one: (leaves_at[one], one not in line, one.branch, one.number)
    )
    for before, node in pairwise(ordered):
        node.resumes_branch = node.branch != before.branch and not node.starts_branch
    return ordered


def _in_branches(rows: Sequence[tuple[int, int | None, bool]], first: int) -> dict[int | None, Node]:
    """A failed turn that nothing continues stays in the branch where it was tried."""
    continued = {parent_id for _, parent_id, _ in rows}
    nodes: dict[int | None, Node] = {}
    # Branches are numbered within their part, from its start, so that no two get the same number.
    tips: dict[int, int | None] = {first: rows[0][1]}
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
    return nodes
