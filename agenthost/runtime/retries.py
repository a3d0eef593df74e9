"""Tells a retry from a new request, so that a client that retries by itself causes no second effect."""

import math
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any

from agenthost.agents import registry
from agenthost.agents.adapter import Inspection
from agenthost.agents.registry import Agent
from agenthost.agents.turn import Identity
from agenthost.protocol.errors import ApiError
from agenthost.protocol.items import Item
from agenthost.protocol.pause_text import AsText
from agenthost.protocol.request import ResponseRequest
from agenthost.protocol.response import Response
from agenthost.runtime import callers, commit, failures, following, stored, text_pauses
from sessions_app import clock, codec
from sessions_app.conf import conf
from sessions_app.models import Approval, EndUser, Turn
from sessions_app.scopes import Owner, enter
from sessions_app.sql import turn_path
from sessions_app.stores import actions, owners, renames, sessions, spent_keys, turns

# A retry that waits says so this often.
RENEW_SECONDS = 1
_BAD = (Turn.Status.FAILED, Turn.Status.CANCELLED)
_NOT_STARTED = (failures.NOT_STARTED.message, failures.NO_ROOM.message)
_PROCESS_LOST = (failures.INTERRUPTED.cause, failures.SHUTDOWN.cause)


@dataclass(eq=False)
class Repeated(Exception):
    """Ends an admission whose request an earlier turn answers."""

    owner: Owner
    turn: Turn
    as_text: AsText | None
    # None while that turn runs in the foreground.
    response: Response | None
    # True if a stream is to be that background turn's stored one, whose numbers a client can resume from.
    has_events: bool = False


def digests(user: EndUser, owner: Owner, agent: str, request: ResponseRequest) -> dict[str, str]:
    """The columns by which this request's retries find its turn."""
    key = request.delivery.idempotency_key
    if not key and not conf().retry_seconds:
        return {}
    agent = renames.first_name(user.tenant, agent)
    about = f"request {agent} {request.delivery.is_chat} {request.delivery.chat_id or ''} "
    body = codec.short_digest(owner, about.encode() + request.fingerprint)
    if key:
        return {"retry_digest": codec.short_digest(owner, f"key {key}".encode()), "body_digest": body}
    return {"retry_digest": body}


def may_apply(user: EndUser, request: ResponseRequest) -> bool:
    """False for the usual request, which claims to be no retry and follows no failure."""
    if _is_declared(request) or user.last_failure_at is None:
        return _is_declared(request)
    return (clock.now() - user.last_failure_at).total_seconds() < conf().retry_seconds


def check(
    owner: Owner, agent: Agent, inspection: Inspection, request: ResponseRequest, own: dict[str, str]
) -> None:
    """Return if the request, whose digests are `own`, is to run. Needs the owner's lock."""
    declared = _is_declared(request)
    if "body_digest" in own and spent_keys.has(owner, own["retry_digest"]):
        message = "A request with this Idempotency-Key has already run, and its session has been deleted."
        raise ApiError(400, "response_not_stored", message, param="idempotency-key")
    latest = turn_path.latest_request(owner, own["retry_digest"]) if own else None
    if latest is None or not (declared or latest[1] in _BAD):
        return
    turn = turns.by_id(owner, latest[0])
    assert turn is not None
    was_awaited = request.waited_for == turn.id
    if turn.session.deleted_at or (turn.ended and not was_awaited and _seconds_left(turn) <= 0):
        return
    if turn.body_digest != own.get("body_digest"):
        message = "This Idempotency-Key was used for another request. Send a new key with each request."
        raise ApiError(400, "idempotency_key_reused", message, param="idempotency-key")
    sessions.checked(owner, turn.session)
    as_text = None
    if request.delivery.pauses_as_text:
        as_text = text_pauses.for_answer(owner, turn, request.input, together=inspection.answers_together)
    has_events = request.stream and following.can_replay(owner, turn)
    repeated = partial(Repeated, owner, turn, as_text, has_events=has_events)
    if not turn.ended:
        raise repeated(stored.response(owner, turn) if turn.background else None)

    response = _response(owner, turn, request)
    error = response["error"] or {}
    unseen = declared and _may_hide_effects(agent, inspection, turn)
    has_effects = actions.has_unrepeatable(owner, turn.id) or (unseen and _may_have_run(agent, turn, error))
    if turn.status in _BAD:
        if has_effects:
            error = error or failures.ABANDONED.ending()["error"]
            error |= {"message": f"{error['message']} {_advice(turn)}"}
            if request.delivery.retries_failures:
                raise ApiError(400, "failed_after_tool", error["message"])
            raise repeated(response | {"status": "failed", "error": error})
        if was_awaited and error and error["cause"] not in _PROCESS_LOST:
            raise repeated(response)
        return
    needs_consent = turn.status == Turn.Status.INCOMPLETE and not response["incomplete_details"]
    # A second "next" in a conversation is a new request, even if its first attempt was lost on the way.
    is_same = turn.body_digest or not request.conversation or turn.awaited_until or was_awaited
    # A second "approve" would decide a pause that the user may never have seen.
    if needs_consent or not (is_same or _has_decided(owner, turn)):
        return
    if turn.stored and not turn.deleted_at:
        raise repeated(response)
    if has_effects:
        why = "has been deleted" if turn.stored else "was not stored"
        message = f"This request has already run, and its response {why}. {_advice(turn)}"
        raise ApiError(400, "response_not_stored", message, param="store")


def forget(identity: Identity, agent: str, request: ResponseRequest) -> None:
    """The retry of a refused request must run, and not get the response to a like one before it."""
    user = callers.existing(identity, lock=True)
    if user and (own := digests(user, user.as_owner(), agent, request)):
        Turn.objects.of(user.as_owner()).filter(**own).exclude(status__in=_BAD).update(retry_digest=None)


def keep_running(owner: Owner, turn_id: int, *, is_waiting: bool) -> bool:
    """Note that the turn's client has left, or that a retry waits for it. False if the turn has ended."""
    enter(owner)
    until = clock.now() + timedelta(seconds=conf().retry_seconds + (3 * RENEW_SECONDS if is_waiting else 0))
    row = Turn.objects.of(owner).filter(id=turn_id)
    if owners.lock(owner):
        row.exclude(awaited_until__gt=until).update(awaited_until=until)
    return row.filter(lease_expires_at__isnull=False).exists()


def seconds_awaited(owner: Owner, turn_id: int) -> float:
    enter(owner)
    until = Turn.objects.of(owner).filter(id=turn_id).values_list("awaited_until", flat=True).first()
    return (until - clock.now()).total_seconds() if until else 0


def cancel_abandoned(identity: Identity, agent: str, conversation: str) -> bool:
    """A turn that runs on for a retry gives way to its conversation's next message."""
    if (user := callers.existing(identity, lock=True)) is None:
        return False
    nobody_waits = clock.now() + timedelta(seconds=conf().retry_seconds)
    abandoned = turns.unfinished(user.as_owner()).filter(
        session__key=conversation, session__agent=agent, moves_head=True, awaited_until__lte=nobody_waits
    )
    found = list(abandoned.filter(background=False).select_related("session"))
    for turn in found:
        commit.abort(user.as_owner(), turn, failures.CANCELLED)
    return bool(found)


def _may_hide_effects(agent: Agent, inspection: Inspection, turn: Turn) -> bool:
    """By the version that ran the turn."""
    if turn.agent_version == agent.version:
        return inspection.unseen_effects and agent.repeatable is not True
    ran = registry.find(agent.name, turn.agent_version)
    return ran is None or ran.may_hide_effects


def _may_have_run(agent: Agent, turn: Turn, error: dict[str, Any]) -> bool:
    """An error that says that the agent was not started speaks only of the last attempt."""
    was_resumed = turn.background and agent.resumable and turn.attempts_left < conf().max_attempts - 1
    return turn.lease is not None and (was_resumed or error.get("message") not in _NOT_STARTED)


def _has_decided(owner: Owner, turn: Turn) -> bool:
    return Approval.objects.of(owner).filter(session_id=turn.session_id, decided_by_id=turn.id).exists()


def _is_declared(request: ResponseRequest) -> bool:
    return request.delivery.is_retry or bool(request.delivery.idempotency_key)


def _response(owner: Owner, turn: Turn, request: ResponseRequest) -> Response:
    if turn.stored and not turn.deleted_at:
        return stored.response(owner, turn)
    output: list[Item] = []
    ending = {} if turn.deleted_at else stored.ending(owner, turn)
    return {**stored.bare_response(turn, request.echo), "status": turn.status, "output": output, **ending}


def _advice(turn: Turn) -> str:
    when = "with a new Idempotency-Key" if turn.body_digest else f"in {math.ceil(_seconds_left(turn))} s"
    return f"A tool has run, or may have, so it is not repeated. To run it once more, try again {when}."


def _seconds_left(turn: Turn) -> float:
    """Of the time in which a request can be this ended turn's retry."""
    assert turn.finished_at is not None
    window = turns.KEY_SECONDS if turn.body_digest else conf().retry_seconds
    left = window - (clock.now() - turn.finished_at).total_seconds()
    return max(left, 0) if left <= 2 * window else 0  # More than that, and the clock has been set back.
