"""Finds the turn that a replayed history continues, by the digests that each kept turn stores.

Equal text does not prove the same chat, since state and tools' results may differ. So no tie is ever broken.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from types import MethodType
from typing import NamedTuple

from agenthost.protocol import transcripts
from agenthost.protocol.items import Item, is_from_agent, text_of
from agenthost.protocol.request import Delivery
from agenthost.protocol.transcripts import Transcript
from agenthost.runtime import stored, unseen_turns
from agenthost.runtime.history import History
from checkpoints_app.deltas import Payload
from sessions_app import codec
from sessions_app.models import Turn
from sessions_app.scopes import Owner
from sessions_app.sql import replay_path
from sessions_app.stores import approvals, sessions, turns

_COMPARED_BYTES = 64 * 2**10


class Match(NamedTuple):
    turn: Turn
    # How many of the request's items are that turn's history.
    length: int


class _End(NamedTuple):
    """A point of the request at which a turn may have ended."""

    length: int
    digest: str
    # Of the agent's items just before it.
    item_ids: list[str]


@dataclass(frozen=True, kw_only=True)
class Clues:
    """What tells look-alike chats apart."""

    agent: str
    chat_digest: str | None
    instructions_digest: str | None
    # False for a client that stores nothing, whose chat cannot be a stored one that has the same text.
    by_text_alone: bool


def chat_digest(owner: Owner, delivery: Delivery) -> str | None:
    return codec.short_digest(owner, f"chat {delivery.chat_id}".encode()) if delivery.chat_id else None


def _text_digest(owner: Owner, text: str) -> str | None:
    return codec.short_digest(owner, f"instructions {text.strip()}".encode()) if text.strip() else None


def instructions_digest(owner: Owner, instructions: str | None, preamble_digest: str | None) -> str | None:
    """It is the same whether a text comes as `instructions` or as a leading message."""
    own = _text_digest(owner, instructions or "")
    return _text_digest(owner, own + preamble_digest) if own and preamble_digest else own or preamble_digest


def preamble_digest(owner: Owner, preamble: list[Item]) -> str | None:
    return _text_digest(owner, joined(preamble))


def joined(preamble: list[Item]) -> str:
    return "\n\n".join(map(text_of, preamble))


def transcript_before(
    owner: Owner, parent: Turn | None, history: Callable[[], History], items: list[Item], *, as_text: bool
) -> Transcript:
    """The transcript that `items` are added to. The parent's digests nearly always stand for the history."""
    # An open stream keeps this, and a bound method is a fifth of the size of a `partial`.
    start = partial(Transcript, MethodType(codec.short_digest, owner), names_approvals=as_text)
    if parent is None:
        return start()
    if parent.transcript_digest and transcripts.starts_a_link(items):
        return start(parent.transcript_digest, parent.hidden_digest or "")
    earlier = transcripts.without_preamble(stored.decode_items(history()))
    whole = start().after(earlier)
    if parent.transcript_digest in (None, whole.visible):
        return whole
    unseen = unseen_turns.item_ids(owner, parent.session_id)
    return start().after(item for item in earlier if item["id"] not in unseen) if unseen else whole


def transcript_of(
    owner: Owner,
    parent: Turn | None,
    history: History,
    items: list[Item],
    *,
    as_text: bool,
    seen: Turn | None = None,
) -> Transcript:
    """The transcript of a turn's history and of `items`, which follow it.

    `seen` is the last turn that the client has, if the host has gone on from there.
    """
    if seen and parent:
        found = transcript_before(
            owner, seen, lambda: History(owner, seen, admitted=True), items, as_text=as_text
        )
        found.hidden = parent.hidden_digest or ""
        return found.after(items)
    new = items if history.size else transcripts.without_preamble(items)
    return transcript_before(owner, parent, lambda: history, new, as_text=as_text).after(new)


def state_digest(owner: Owner, turn: Turn, state: bytes, checkpoint: Payload | None) -> str:
    """A large checkpoint is not read for this, and counts as unlike any other."""
    if checkpoint and checkpoint.size > _COMPARED_BYTES:
        return codec.short_digest(owner, turn.response_id.encode())
    return codec.short_digest(owner, b"state %b %b" % (state, checkpoint.data if checkpoint else b""))


def find(owner: Owner, start: Transcript, items: list[Item], clues: Clues, *, up_to: int) -> Match | None:
    """The turn at which the longest run of `items` ended, of at most `up_to` items."""
    from_agent = [*map(is_from_agent, items), False]
    lengths = [at for at in range(1, up_to + 1) if from_agent[at - 1] and not from_agent[at]]

    def ends_at(wanted: list[int]) -> list[_End]:
        ends, transcript, done = [], start, 0
        for length in wanted:
            transcript, done = transcript.after(items[done:length]), length
            reply = takewhile(from_agent.__getitem__, reversed(range(length)))
            ends.append(_End(length, transcript.visible, [items[at]["id"] for at in reply]))
        return ends

    # The last one nearly always matches, and then no other digest is made and no other row is read.
    found = _longest(owner, ends_at(lengths[-1:]), clues) if lengths else None
    return found or (_longest(owner, ends_at(lengths), clues) if len(lengths) > 1 else None)


def _longest(owner: Owner, ends: list[_End], clues: Clues) -> Match | None:
    makers = defaultdict(list)
    for maker in replay_path.makers(owner, clues.agent, [one for end in ends for one in end.item_ids]):
        makers[maker.item_id].append(maker)
    unnamed = [end.digest for end in ends if makers.keys().isdisjoint(end.item_ids)]
    alike = {}
    if unnamed and clues.chat_digest:
        alike = replay_path.by_digest(owner, clues.agent, unnamed, chat_digest=clues.chat_digest)
    elif unnamed and clues.by_text_alone:
        same = {"chat_digest": None, "instructions_digest": clues.instructions_digest}
        alike = replay_path.by_digest(owner, clues.agent, unnamed, **same)

    for end in reversed(ends):
        if named := [maker for one in end.item_ids for maker in makers.get(one, ())]:
            fitting = [
                maker.turn_id
                for maker in named
                if maker.digest == end.digest
                and not maker.expired
                and (not clues.chat_digest or maker.chat_digest in (None, clues.chat_digest))
            ]
            if fitting:
                return Match(_loaded(owner, max(fitting)), end.length)
            alike = {}  # The ids have shown which chat this is.
        elif end.digest in alike:
            turn = _loaded(owner, turn_id) if (turn_id := alike[end.digest]) else None
            if turn and (clues.chat_digest or not _is_paused(owner, turn)):
                return Match(turn, end.length)
            # Within one chat, a tie is between branches, which share an earlier turn.
            alike = alike if clues.chat_digest else {}
    return None


def _loaded(owner: Owner, turn_id: int) -> Turn:
    turn = turns.by_id(owner, turn_id)
    assert turn is not None
    sessions.checked(owner, turn.session)
    return turn


def _is_paused(owner: Owner, turn: Turn) -> bool:
    return any(not row.decided_at for row in approvals.by_ids(owner, turn.open_approvals or ()).values())
