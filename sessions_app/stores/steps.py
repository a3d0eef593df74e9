"""A turn's steps, and the long instructions that a session's turns share."""

import json
from typing import Any

from django.db.models import Exists, OuterRef, Q, QuerySet

from sessions_app import codec
from sessions_app.models import SharedPrompt, Turn, TurnSteps
from sessions_app.scopes import Owner
from sessions_app.sql import rows, turn_path

# Starts the digest of instructions that may quote the user's memory.
_FROM_MEMORY = "m"


def add(owner: Owner, turn: Turn, body: bytes, shared: bytes, *, from_memory: bool) -> None:
    """Both are JSON objects. Needs the owner's lock. A second write for the same attempt changes nothing."""
    row = rows.unsaved(TurnSteps)
    row.end_user_id, row.tenant_id, row.turn_id, row.lease = (
        owner.id,
        owner.tenant_id,
        turn.id,
        turn.lease or 0,
    )
    mark = _FROM_MEMORY if from_memory else ""
    row.prompt = mark + codec.short_digest(owner, b"steps" + shared) if shared else None
    row.body = codec.stored(owner, row, "body", body)
    if turn_path.insert_steps(row, turn.session_id):
        prompt = rows.unsaved(SharedPrompt)
        prompt.end_user_id, prompt.session_id, prompt.digest = owner.id, turn.session_id, row.prompt or ""
        prompt.body = codec.stored(owner, prompt, "body", shared)
        rows.insert_if_new(prompt)


def opened(owner: Owner, row: TurnSteps, session_id: int) -> dict[str, Any]:
    """Its `instructions` are None if they went with a memory."""
    found: dict[str, Any] = {"instructions": None} | json.loads(
        codec.decode(owner, row.place("body"), row.body)
    )
    if row.prompt:
        shared = SharedPrompt.objects.of(owner).filter(session_id=session_id, digest=row.prompt).first()
        if shared:
            found |= json.loads(codec.decode(owner, shared.place("body"), shared.body))
        elif not row.prompt.startswith(_FROM_MEMORY):
            raise codec.Tampered
    return found


def forget_memory(owner: Owner, agent: str) -> None:
    """Destroy the instructions of all of this agent's turns that read the user's memory."""
    SharedPrompt.objects.of(owner).filter(session__agent=agent, digest__startswith=_FROM_MEMORY).delete()


def unused_prompts(owner: Owner, scope: Q) -> QuerySet[SharedPrompt]:
    """Those that neither a request nor any steps name."""
    requests = Turn.objects.of(owner).filter(session_id=OuterRef("session_id"), prompt=OuterRef("digest"))
    steps = TurnSteps.objects.of(owner).filter(
        turn__session_id=OuterRef("session_id"), prompt=OuterRef("digest")
    )
    return SharedPrompt.objects.of(owner).filter(scope, ~Exists(requests), ~Exists(steps))
