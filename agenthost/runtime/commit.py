"""Ends a turn, in one transaction: for its own run, or from outside it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from agenthost.protocol.events import Event, EventWriter
from agenthost.protocol.items import Item
from agenthost.protocol.response import Failure, Response
from agenthost.protocol.transcripts import Transcript
from agenthost.protocol.wire import encode
from agenthost.runtime import failures, states, stored, telemetry, turn_steps, unstored
from checkpoints_app import store
from checkpoints_app.deltas import Payload
from sessions_app import clock, codec
from sessions_app.database import on_commit
from sessions_app.models import EndUser, Turn
from sessions_app.scopes import Owner, across_users, transaction_of
from sessions_app.sql import turn_path
from sessions_app.stores import approvals, decisions, events, owners, sessions, turns, usage, webhooks

_ENDING_KEYS = ("error", "incomplete_details", "usage", "completed_at")


class Pause(NamedTuple):
    public_id: str
    item: Item
    ref: Any


@dataclass(frozen=True, kw_only=True)
class Inheritance:
    """What a turn hands down to its children. A turn that failed has none."""

    state: bytes | Payload
    checkpoint: Payload | None
    waiting: list[str]
    pauses: list[Pause]
    fingerprint: str
    notes: dict[str, Any]
    # The size of its history and input.
    history_bytes: int
    # Of its history and input, and of the state and checkpoint that it ends on.
    transcript: Transcript | None = None
    state_digest: str | None = None
    # Kept with its approvals.
    asker: dict[str, Any] | None = None


@dataclass(frozen=True, kw_only=True)
class Ending:
    response: Response
    inheritance: Inheritance | None = None
    exception: str = ""
    # The events of a background turn that are not stored yet.
    events: Sequence[Event] = ()
    # Of a turn with store=false, in case a legal hold applies.
    content: unstored.Content | None = None
    steps: turn_steps.Packed | None = None


def finish(owner: Owner, turn: Turn, ending: Ending) -> None:
    """Commit a run's result, or raise LeaseLost."""
    if turns.check_lease(owner, turn) and ending.content:
        unstored.keep_for_hold(owner, turn, ending.content)
    if ending.steps:
        turn_steps.store(owner, turn, ending.steps)
    _end(owner, turn, ending)


def abort(owner: Owner, turn: Turn, failure: Failure) -> Response:
    """End a turn from outside its run, which can write nothing from now on. Needs the owner's lock."""
    if turn.lease is None and failure is not failures.RESTORED:
        decisions.give_back(owner, turn, turn.open_approvals or ())
    closing: list[Event] = []
    writer = EventWriter(closing.append)
    try:
        echo = stored.request(owner, turn)
        writer.restore(events.read_all(owner, turn.id) if turn.background else ())
    except codec.Tampered:  # That must not keep a turn from ending, or its user from being erased.
        echo, writer.sequence = {}, events.count(owner, turn.id)
    response = stored.bare_response(turn, echo)
    response |= {"status": failure.status, "output": writer.output, **failure.ending()}
    if codec.has_key(owner):
        _end(owner, turn, Ending(response=response, events=closing + writer.ending(response)))
    else:
        turn_path.update_turn(
            owner, turn, status=failure.status, finished_at=clock.now(), lease_expires_at=None, handover=b""
        )
        _note_ending(owner, turn, failure.status, input_tokens=0, output_tokens=0)
    return response


def cancel_running(owner: Owner, **which: Any) -> None:
    """Cancel the owner's unfinished turns, or those that match `which`. Needs the owner's lock."""
    for turn in turns.unfinished(owner).filter(**which).select_related("session"):
        abort(owner, turn, failures.CANCELLED)


def cancel_in_tenant(tenant_id: int, **which: Any) -> None:
    """The same for all of a tenant's users. Call it outside any transaction."""
    with across_users():
        unfinished = Turn.objects.filter(tenant_id=tenant_id, lease_expires_at__isnull=False, **which)
        busy = {
            owners.of_row(row) for row in unfinished.select_related("end_user__tenant").only(*owners.FIELDS)
        }
    for owner in busy:
        with transaction_of(owner):
            if owners.lock(owner):
                cancel_running(owner, **which)


def _end(owner: Owner, turn: Turn, ending: Ending) -> None:
    response, inheritance = ending.response, ending.inheritance if turn.stored else None
    used = response["usage"] or {}
    tokens = {key: used.get(key, 0) for key in ("input_tokens", "output_tokens")}
    how = encode({key: response[key] for key in _ENDING_KEYS if response[key] is not None})
    values: dict[str, Any] = {
        "status": response["status"],
        "ending": codec.stored(owner, turn, "ending", how),
        "exception": codec.stored(owner, turn, "exception", ending.exception.encode(errors="replace")),
        "finished_at": clock.now(),
        "lease_expires_at": None,
        "handover": b"",
        **tokens,
    }
    output_bytes = stored.add_items(owner, turn, stored.Source.AGENT, response["output"])
    asked = []
    if inheritance:
        values["history_bytes"] = inheritance.history_bytes + output_bytes
        still_open = inheritance.waiting + [pause.public_id for pause in inheritance.pauses]
        values["checkpoint"] = store.position_of(owner, turn, inheritance.checkpoint)
        values |= {"kept": True, "open_approvals": still_open or None}
        values |= {"stale_since": None, "notes": inheritance.notes or None}
        values |= states.save(owner, turn, inheritance.state)
        if inheritance.transcript:
            ended = inheritance.transcript.after(response["output"])
            values |= {"transcript_digest": ended.visible or None, "hidden_digest": ended.hidden}
            values["state_digest"] = inheritance.state_digest
        approvals.leave_open(owner, turn, inheritance.waiting)
        asked = [
            approvals.create(
                owner, turn, *pause, fingerprint=inheritance.fingerprint, asker=inheritance.asker
            )
            for pause in inheritance.pauses
        ]
    approvals.forget_askers(owner, turn)
    turn_path.update_turn(owner, turn, **values)
    if response["status"] in ("failed", "cancelled"):
        EndUser.objects.of(owner).update(last_failure_at=values["finished_at"])
    sessions.note_turn(owner, turn, is_head=bool(inheritance) and (turn.moves_head or turn.session.replayed))
    if turn.background:
        events.append(owner, turn, ending.events, ends=True)
    _note_ending(owner, turn, response["status"], **tokens)
    decisions.announce(owner, asked)


def _note_ending(owner: Owner, turn: Turn, status: str, **tokens: int) -> None:
    if turn.background:
        webhooks.emit(owner, f"response.{status}", turn.response_id)
    usage.count(owner, turn.session.agent, turns=1, failures=int(status == "failed"), **tokens)
    on_commit(partial(telemetry.count_ended, turn.session.agent, status, **tokens))
