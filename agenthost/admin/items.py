"""Stored items in a form that a person can read.

An entry holds content only if it was asked to, so no template can show it by mistake. The name of a tool
that the agent called counts as metadata. Its arguments and result are content.
"""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from django.db.models import Case, Exists, F, OuterRef, Q, QuerySet, When
from django.db.models.functions import Length

from agenthost.admin import altered, cited_files, decisions
from agenthost.protocol.ids import QUESTION_PREFIX
from agenthost.protocol.items import asked_id, is_from_agent
from agenthost.protocol.wire import encode
from agenthost.runtime import stored
from sessions_app import codec
from sessions_app.models import Action, Approval, EndUser, HeldContent, Item
from sessions_app.scopes import Owner

# A larger item, which is most likely a file, is never read from the database.
MAX_BYTES = 512 * 1024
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
    # Pairs of a caption and a text.
    content: list[tuple[str, str]] = field(default_factory=list)
    # The ids of files that it names, and those of them that exist.
    file_ids: list[str] = field(default_factory=list)
    files: list[cited_files.Shown] = field(default_factory=list)

    @property
    def origin(self) -> str:
        return _ORIGINS.get(self.row.source, "")

    @property
    def decided(self) -> str:
        return decisions.in_words(self.approval) if self.approval else ""


def readable(rows: QuerySet[Item]) -> QuerySet[Item]:
    return rows.defer("body").annotate(shown=Case(When(size__lte=MAX_BYTES, then="body")))


def other_calls(user: EndUser) -> QuerySet[Item]:
    """Approval requests, questions, and the calls that the action record lacks, as of 1.0.0. Newest first."""
    # The host makes the id of every item that an agent writes, and its prefix gives the item's type.
    asks = Q(public_id__startswith="mcpr_") | Q(public_id__startswith="fc_")
    unrecorded = Q(public_id__startswith="mcp_") & ~Exists(Action.objects.filter(turn_id=OuterRef("turn_id")))
    rows = Item.objects.filter(asks | unrecorded, end_user=user, source=Item.Source.AGENT).order_by("-id")
    return readable(rows).annotate(
        at=F("turn__created_at"), session_id=F("turn__session_id"), agent=F("turn__session__agent")
    )


def entries(owner: Owner, rows: list[Item], *, revealed: bool) -> list[Entry]:
    """Describe rows that came from `readable`, with what became of the approvals among them."""
    return _with_decisions(owner, [_entry(owner, row, revealed) for row in rows])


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


def revealed_entries(owner: Owner, held: HeldContent) -> list[Entry]:
    found = []
    for source, field_name in ((Item.Source.CLIENT, "input"), (Item.Source.AGENT, "output")):
        row, said = Item(turn_id=held.turn_id, source=source), None
        with altered.tolerating(owner):
            said = stored.decode(codec.read(owner, held, field_name))
        if said is None:
            found.append(Entry(row=row, kind=altered.NOTE, size=0))
        for item in said or ():
            entry = Entry(row=row, size=len(encode(item)), note=_HELD)
            found.append(_as_large(entry) if entry.size > MAX_BYTES else _described(entry, item, True))
    return _with_decisions(owner, found)


def pretty(value: Any) -> str:
    """A value as JSON that is easy to read, or a text that is no JSON as it is."""
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            if isinstance(parsed := json.loads(value), dict | list):
                return pretty(parsed)
        return _sendable(value)
    line = json.dumps(value, ensure_ascii=False)
    text = line if len(line) <= 80 else json.dumps(value, indent=2, ensure_ascii=False)
    return _sendable(text)


def _sendable(text: str) -> str:
    """Half a surrogate pair is valid in JSON, and so in an agent's memory, but not in UTF-8."""
    return text.encode(errors="backslashreplace").decode()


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


def _entry(owner: Owner, row: Any, revealed: bool) -> Entry:
    entry = Entry(row=row, size=row.size)
    if not row.size:
        entry.kind = "Deleted by the user"
        return entry
    if row.shown is None:
        return _as_large(entry)
    entry.kind, item = altered.NOTE, None
    with altered.tolerating(owner):
        item = stored.decode(codec.decode(owner, row.place("body"), row.shown))
    return entry if item is None else _described(entry, item, revealed)


def _as_large(entry: Entry) -> Entry:
    entry.kind, entry.icon, entry.note = "Large item", "attachment", "Too large to show. An export has it."
    return entry


def _described(entry: Entry, item: dict[str, Any], revealed: bool) -> Entry:
    row = entry.row
    if item["type"] == "message":
        entry.kind, entry.icon = _SPEAKERS.get(item["role"], (item["role"].capitalize(), "settings"))
    else:
        entry.kind, entry.icon = _KINDS[item["type"]]
    if item["type"] == "mcp_approval_response":
        entry.decides = item["approval_request_id"]
        entry.outcome = "approved" if item["approve"] else "denied"
    elif item["type"] == "mcp_call":
        entry.outcome = item["status"]
    if item["type"] == "function_call" and item["call_id"].startswith(f"{QUESTION_PREFIX}_"):
        entry.kind, entry.icon = "Question", "help"
    if row.deleted:
        entry.note = "Deleted by the user, and kept under a legal hold."
    if row.source == Item.Source.AGENT:
        entry.pause_id = asked_id(item)
    elif row.source == Item.Source.CLIENT and is_from_agent(item):
        _as_claim(entry, "A copy of earlier history, or made up. It did not happen in this turn.")
    if revealed or row.source != Item.Source.CLIENT:
        entry.tool = item.get("name", "")
    if revealed:
        entry.content, entry.file_ids = _content(item), cited_files.ids_in(item)
    return entry


def _content(item: dict[str, Any]) -> list[tuple[str, str]]:
    found = [("", _text([*item.get("summary", ()), *item.get("content", ())]))]
    for key in ("arguments", "output", "error", "reason", "consent_link"):
        if value := item.get(key):
            shown = _text(value) if isinstance(value, list) else pretty(value)
            found.append((key.replace("_", " ").capitalize(), shown))
    return [(caption, text) for caption, text in found if text]


def _text(parts: list[dict[str, Any]]) -> str:
    """An image or file is named and never embedded, since loading it would call out to its address."""
    names = {"input_image": "[image]", "input_file": "[file]"}
    return "\n".join(
        f"{names[part['type']]} {part.get('filename', '')}".strip()
        if part["type"] in names
        else part.get("text", part.get("refusal", ""))
        for part in parts
    )
