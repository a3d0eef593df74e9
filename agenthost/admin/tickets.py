"""The signed, hidden field of each form: who opened the page, and what was so at that moment.

A script may leave it out. Its post then simply acts, each time that it is sent.
"""

import secrets
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from django.core import signing
from django.db.models import Max, Q, QuerySet
from django.http import HttpRequest
from django.utils.html import format_html

from agenthost.governance.submissions import FORM_LIFE
from sessions_app import clock
from sessions_app.models import AuditEntry

FIELD = "ticket"
_SALT = "agenthost.admin.ticket"


@dataclass(frozen=True, kw_only=True)
class Ticket:
    account: str
    # The number of the newest audit entry.
    seen: int
    # The values that the form's fields began with.
    shown: dict[str, Any] = field(default_factory=dict)
    issued: float = 0
    nonce: str = ""

    @property
    def is_too_old(self) -> bool:
        return clock.now().timestamp() - self.issued > FORM_LIFE.total_seconds()


def read(text: str) -> Ticket | None:
    try:
        return Ticket(**signing.loads(text, salt=_SALT))
    except signing.BadSignature:
        return None


def of(request: HttpRequest) -> Ticket | None:
    """The ticket that came with a post, or with the typed values that a page is to show again."""
    return read(getattr(request, "typed", request.POST).get(FIELD, ""))


def hidden_field(request: HttpRequest, shown: dict[str, Any] | None = None, *, renew: bool = False) -> str:
    """A form that is shown again is as stale as it was, unless `renew` says that the operator was told."""
    ticket = of(request) or Ticket(account=str(request.user.pk), seen=_newest_entry(), shown=shown or {})
    if renew:
        ticket = replace(ticket, seen=_newest_entry())
    ticket = replace(ticket, issued=clock.now().timestamp(), nonce=secrets.token_urlsafe(16))
    signed = signing.dumps(asdict(ticket), salt=_SALT)
    return format_html('<input type="hidden" name="{}" value="{}" autocomplete="off">', FIELD, signed)


def entries_since(request: HttpRequest, which: Q) -> QuerySet[AuditEntry]:
    """Those audit entries that were made after the posted form's page was opened, newest first."""
    entries, ticket = AuditEntry.objects.filter(which).order_by("-id"), of(request)
    return entries.filter(id__gt=ticket.seen) if ticket else entries.none()


def _newest_entry() -> int:
    return AuditEntry.objects.aggregate(newest=Max("id"))["newest"] or 0
