"""Stored items in a form that a person can read.

An entry holds content only if it was asked to, so no template can show it by mistake. The name of a tool
that the agent called counts as metadata. Its arguments and result are content.
"""

from dataclasses import dataclass, field
from typing import Any

from django.db.models import Case, Exists, F, OuterRef, Q, QuerySet, When
from django.db.models.functions import Length

from agenthost.admin import altered, cited_files, contents, decisions
from agenthost.protocol.items import asked_id, is_from_agent, is_pause, pause_answered_by
from agenthost.protocol.wire import encode
from agenthost.runtime import stored
from sessions_app import codec
from sessions_app.conf import conf
from sessions_app.models import Action, Approval, EndUser, HeldContent, Item
from sessions_app.scopes import Owner

# A larger item, which most likely holds a file, is read by itself, so that only one is in memory at a time.
BATCHED_BYTES = 512 * 1024
_KINDS = {
    "reasoning": ("Reasoning", "psychology"),
    "function_call": ("Client function", "function"),
    "function_call_output": ("Function result", "output"),
    "mcp_call": ("Tool call", "build"),
    "mcp_approval_request": ("Approval request", "front_hand"),
    "mcp_approval_response": ("Decision", "gavel"),
    "oauth_consent_request": ("Consent request", "key"),
}
_HELD = "Sent with store: false, and kept under a legal hold."
_ORIGINS = {
    Item.Source.CLIENT.value: "supplied by the client",
    Item.Source.AGENT.value: "produced by the host",
    Item.Source.HOST.value: "added by the host",
}
_SPEAKERS = {"user": ("User", "person"), "assistant": ("Agent", "smart_toy")}


@dataclass(kw_only=True)
class Entry:
    row: Item
    kind: str = ""
    icon: str = "block"
    size: int
    tool: str = ""
    outcome: str = ""
    note: str = ""
    pause_id: str | None = None
    # The approval that a decision names.
    decides: str | None = None
    # The approval that it asks for, or that it has really decided.
    approval: Approval | None = None
    # For a decision in a transcript: the number of the turn that asked, if that is on the page.
    asked_in: int | None = None
    # True for what a client has sent in the host's place. It may be a replayed copy, or made up.
    is_claim: bool = False
    # True for a tool call that the host's own run reported.
    is_call: bool = False
    # True if the page had no room to read it.
    is_unread: bool = False
    content: list[contents.Block] = field(default_factory=list)
    # The ids of files that it names, those files, and the ids for which none can be shown.
    file_ids: list[str] = field(default_factory=list)
    files: list[cited_files.Shown] = field(default_factory=list)
    lost_files: list[str] = field(default_factory=list)

    @property
    def origin(self) -> str:
        return _ORIGINS.get(self.row.source, "")

    @property
    def decided(self) -> str:
        return decisions.in_words(self.approval) if self.approval else ""


def readable(rows: QuerySet[Item]) -> QuerySet[Item]:
    return rows.defer("body").annotate(shown=Case(When(size__lte=BATCHED_BYTES, then="body")))


def other_calls(user: EndUser) -> QuerySet[Item]:
    """Approval requests, questions, and the calls that the action record lacks, as of 1.0.0. Newest first."""
    # The host makes the id of every item that an agent writes, and its prefix gives the item's type.
    asks = Q(public_id__startswith="mcpr_") | Q(public_id__startswith="fc_")
    unrecorded = Q(public_id__startswith="mcp_") & ~Exists(Action.objects.filter(turn_id=OuterRef("turn_id")))
    rows = Item.objects.filter(asks | unrecorded, end_user=user, source=Item.Source.AGENT).order_by("-id")
    return readable(rows).annotate(
        at=F("turn__created_at"), session_id=F("turn__session_id"), agent=F("turn__session__agent")
    )


def entries(owner: Owner, rows: list[Item], *, revealed: bool, whole: bool = False) -> list[Entry]:
    """Describe rows that came from `readable`, with what became of the approvals among them."""
    # A page reads no more in large items than a turn may read as its history.
    found, room = [], conf().max_history_bytes
    for row in rows:
        if row.size > max(room, BATCHED_BYTES) and not whole:
            found.append(Entry(row=row, size=row.size, kind="Large item", icon="attachment", is_unread=True))
        else:
            room -= row.size
            found.append(_entry(owner, row, revealed, whole))
    return _with_decisions(owner, found)


def held_entries(owner: Owner, turn_ids: list[int]) -> list[Entry]:
    """One for each unstored turn whose content a hold keeps, without reading that content."""
    sizes = (
        HeldContent.objects.of(owner)
        .filter(turn_id__in=turn_ids)
        .values_list("turn_id", Length("input") + Length("output"))
    )
    return [
        Entry(row=Item(turn_id=turn_id), kind="Content", icon="gavel", size=size, note=_HELD)
        for turn_id, size in sizes
    ]


def revealed_entries(owner: Owner, held: HeldContent, *, whole: bool) -> list[Entry]:
    found = []
    for source, field_name in ((Item.Source.CLIENT, "input"), (Item.Source.AGENT, "output")):
        row, said = Item(turn_id=held.turn_id, source=source), None
        with altered.tolerating(owner):
            said = stored.decode(codec.read(owner, held, field_name))
        if said is None:
            found.append(Entry(row=row, kind=altered.NOTE, size=0))
        for item in said or ():
            entry = Entry(row=row, size=len(encode(item)), note=_HELD)
            found.append(_described(entry, item, True, whole))
    return _with_decisions(owner, found)


def _with_decisions(owner: Owner, found: list[Entry]) -> list[Entry]:
    """A client's decision is one only in the turn in which the host acted on it."""
    named = {entry.decides or entry.pause_id for entry in found} - {None}
    rows = Approval.objects.of(owner).filter(public_id__in=named).defer("item", "ref", "result", "asker")
    approvals = {row.public_id: row for row in rows}
    for entry in found:
        row = approvals.get(entry.decides or entry.pause_id or "")
        counted = row and (row.decided_by_id, row.status) == (entry.row.turn_id, entry.outcome)
        if entry.decides and not counted and entry.row.source == Item.Source.CLIENT:
            _as_claim(entry, "It decided nothing.")
        elif entry.outcome == Approval.Status.APPROVED and row and row.status != entry.outcome:
            entry.note = f"The approval was reopened afterwards. {entry.note}".strip()
        elif row:
            entry.approval, entry.outcome = row, row.status
    return found


def _as_claim(entry: Entry, note: str) -> None:
    name = "agent message" if entry.kind == _SPEAKERS["assistant"][0] else entry.kind.lower()
    entry.kind, entry.icon, entry.outcome, entry.is_claim = f"Claimed {name}", "report", "", True
    entry.note = f"{note} {entry.note}".strip()


def _entry(owner: Owner, row: Any, revealed: bool, whole: bool) -> Entry:
    entry, body = Entry(row=row, size=row.size), row.shown
    if body is None:
        body = Item.objects.filter(id=row.id).values_list("body", flat=True).first()
    if not row.size or (row.shown is None and not body):
        entry.kind = "Deleted by the user"
        return entry
    entry.kind, item = altered.NOTE, None
    with altered.tolerating(owner):
        item = stored.decode(codec.decode(owner, row.place("body"), body))
    return entry if item is None else _described(entry, item, revealed, whole)


def _described(entry: Entry, item: dict[str, Any], revealed: bool, whole: bool) -> Entry:
    row = entry.row
    if item["type"] == "message":
        entry.kind, entry.icon = _SPEAKERS.get(item["role"], (item["role"].capitalize(), "settings"))
    else:
        entry.kind, entry.icon = _KINDS.get(
            item["type"], (item["type"].replace("_", " ").capitalize(), "code")
        )
    if item["type"] == "mcp_approval_response":
        entry.decides = item["approval_request_id"]
        entry.outcome = "approved" if item["approve"] else "denied"
    elif item["type"] == "mcp_call":
        entry.outcome, entry.is_call = item["status"], row.source == Item.Source.AGENT
    elif item.get("status") in ("incomplete", "in_progress"):
        entry.outcome = "incomplete"
    if is_question := item["type"] == "function_call" and is_pause(item):
        entry.kind, entry.icon = "Question", "help"
    elif item["type"] == "function_call_output" and pause_answered_by(item):
        entry.kind = "Answer"
    if row.deleted:
        entry.note = "Deleted by the user, and kept under a legal hold."
    elif item.get("phase") == "commentary":
        entry.note = f"Said along the way, and not as the answer. {entry.note}".strip()
    elif item.get("needs_reviewer"):
        entry.note = f"Only a reviewer can approve it. {entry.note}".strip()
    if row.source == Item.Source.AGENT:
        entry.pause_id = asked_id(item)
    elif row.source == Item.Source.CLIENT and is_from_agent(item):
        _as_claim(entry, "A copy of earlier history, or made up. It did not happen in this turn.")
    if revealed or row.source != Item.Source.CLIENT:
        entry.tool = item.get("name", "")
    if revealed:
        read = contents.question if is_question and entry.pause_id else contents.blocks
        entry.content, entry.file_ids = read(item, whole=whole), cited_files.ids_in(item)
    return entry
