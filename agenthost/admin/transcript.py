"""The turns of a page, each with its items, its ending and what it did."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from agenthost.admin import altered, cited_files, contents, endings, items, ratings
from agenthost.admin.outline import Node
from agenthost.runtime import stored
from sessions_app import codec
from sessions_app.models import HeldContent, Item, Turn
from sessions_app.scopes import Owner


@dataclass(kw_only=True)
class ShownTurn:
    node: Node
    turn: Turn
    entries: list[items.Entry]
    ratings: list[ratings.Shown]
    ran: list[endings.Ran]
    ending: str = altered.NOTE
    # The code of its error.
    cause: str = ""
    # These are empty until the content is revealed. An error's message can quote the request.
    message: str = ""
    instructions: list[contents.Block] = field(default_factory=list)
    exception: str = ""

    @property
    def is_dropped(self) -> bool:
        """Whether it has ended, and later turns go on without it."""
        return self.turn.ended and not self.turn.kept

    @property
    def shows_record(self) -> bool:
        """The action record is left out where the turn's items tell the same."""
        recorded: Counter[str] = Counter()
        for one in self.ran:
            recorded[one.tool] += one.count
        told = Counter(entry.tool for entry in self.entries if entry.is_call)
        return self.is_dropped or self.turn.status != Turn.Status.COMPLETED or bool(recorded - told)


def shown_turns(owner: Owner, nodes: list[Node], *, revealed: bool, whole: bool = False) -> list[ShownTurn]:
    """Needs `across_users()`. If the user were named too, SQLite would walk all of their items."""
    ids = [node.id for node in nodes]
    unread = ["state", "handover", *([] if revealed else ["request", "exception"])]
    turns = Turn.objects.of(owner).defer(*unread).in_bulk(ids)
    rows = list(items.readable(Item.objects.filter(turn_id__in=ids)).order_by("id"))
    by_turn, numbers = defaultdict(list), {node.id: node.number for node in nodes}
    unstored = [turn.id for turn in turns.values() if not turn.stored]
    entries = items.entries(owner, rows, revealed=revealed, whole=whole)
    for entry in entries + items.held_entries(owner, unstored):
        entry.asked_in = numbers.get(entry.approval.turn_id) if entry.approval else None
        by_turn[entry.row.turn_id].append(entry)
    rated, ran = ratings.by_turn(owner, ids, revealed=revealed), endings.tools_run(ids)
    found = [
        ShownTurn(node=node, turn=turn, entries=by_turn[node.id], ratings=rated[node.id], ran=ran[node.id])
        for node in nodes
        if (turn := turns.get(node.id))  # A purge may have taken it since the outline was read.
    ]
    for shown in found:
        _add_ending(owner, shown, revealed)
        if revealed:
            _add_content(owner, shown, whole)
    return found


def failure_cause(owner: Owner, turn: Turn) -> str:
    with altered.tolerating(owner):
        return str(stored.ending(owner, turn).get("error", {}).get("cause", ""))
    return altered.NOTE


def _add_ending(owner: Owner, shown: ShownTurn, revealed: bool) -> None:
    with altered.tolerating(owner):
        ending = stored.ending(owner, shown.turn)
        error = ending.get("error", {})
        shown.ending, shown.cause = endings.in_words(shown.turn, ending), error.get("cause", "")
        shown.message = error.get("message", "") if revealed else ""


def _add_content(owner: Owner, shown: ShownTurn, whole: bool) -> None:
    turn, instructions, shown.exception = shown.turn, altered.NOTE, altered.NOTE
    held = None if turn.stored else HeldContent.objects.of(owner).filter(turn_id=turn.id).first()
    if held:
        shown.entries = items.revealed_entries(owner, held, whole=whole)
    with altered.tolerating(owner):
        request = stored.decode(codec.read(owner, held, "request")) if held else stored.request(owner, turn)
        instructions = request.get("instructions") or ""
    shown.instructions = [contents.block("", instructions, whole=whole)] if instructions else []
    with altered.tolerating(owner):
        shown.exception = codec.read(owner, held or turn, "exception").decode(errors="replace")
    for entry in shown.entries:
        entry.files, entry.lost_files = cited_files.find(owner, turn.session_id, entry.file_ids)
