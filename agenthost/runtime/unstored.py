"""What becomes of a request with `store: false`, under its tenant's policy and under a legal hold."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from agenthost.protocol.errors import ApiError
from agenthost.protocol.items import Item
from agenthost.protocol.request import ResponseRequest
from agenthost.protocol.wire import encode
from sessions_app import codec
from sessions_app.models import EndUser, HeldContent, Tenant, Turn
from sessions_app.scopes import Owner, enter
from sessions_app.sql import turn_path


def under_policy(user: EndUser, request: ResponseRequest) -> ResponseRequest:
    if request.store or user.tenant.unstored == Tenant.Unstored.HONOUR:
        return request
    if user.tenant.unstored == Tenant.Unstored.REFUSE:
        message = "This tenant stores every turn. Send store=true, or leave it out."
        raise ApiError(400, "store_required", message, param="store")
    return replace(request, store=True)


class Content(NamedTuple):
    """What an unstored turn said. Only its run has all of it."""

    echo: dict[str, Any]
    input: list[Item]
    output: Sequence[Item] = ()
    exception: str = ""


def keep_for_hold(owner: Owner, turn: Turn, content: Content) -> None:
    """Needs the owner's lock, and that they are under a hold."""
    row = HeldContent(end_user_id=owner.id, turn_id=turn.id)
    ending = {
        "output": codec.stored(owner, row, "output", encode(content.output)),
        "exception": codec.stored(owner, row, "exception", content.exception.encode(errors="replace")),
    }
    # The hold may have begun after the turn did.
    if not HeldContent.objects.of(owner).filter(turn_id=turn.id).update(**ending):
        row.request = codec.stored(owner, row, "request", encode(content.echo))
        row.input = codec.stored(owner, row, "input", encode(content.input))
        row.output, row.exception = ending["output"], ending["exception"]
        row.save()


def keep_if_held(owner: Owner, turn: Turn, content: Content) -> None:
    """For a turn that was ended from outside its run."""
    enter(owner)
    if turn_path.lock_for_writing(owner) and Turn.objects.of(owner).filter(id=turn.id).exists():
        keep_for_hold(owner, turn, content)
