"""The addresses of the admin's pages, and the breadcrumbs that lead to them."""

from typing import Any

from django.db.models import Model
from django.urls import reverse

from agenthost.models import Erasure, Grant
from checkpoints_app.models import PruneRun
from sessions_app.models import ApiKey, Approval, AuditEntry, EndUser, Session, Tenant, Turn

NAMESPACE = "agenthost"
# The title of each model's list.
TITLES: dict[type[Model], str] = {
    Tenant: "Tenants",
    ApiKey: "Keys",
    EndUser: "End users",
    Session: "Sessions",
    Approval: "Waiting approvals",
    Turn: "Failed turns",
    AuditEntry: "Audit log",
    Erasure: "Erasures",
    PruneRun: "Pruning",
    Grant: "Operators",
}


def url(target: Model | type[Model], view: str = "", **query: Any) -> str:
    """A row's page or a model's list, or with `view`, one of their actions."""
    args, default = ([target.pk], "change") if isinstance(target, Model) else ([], "changelist")
    name = f"{target._meta.app_label}_{target._meta.model_name}_{view or default}"
    return reverse(f"{NAMESPACE}:{name}", args=args, query=query)


def turn_url(session_id: int, turn_id: int) -> str:
    """The page of a transcript that has this turn, scrolled to it."""
    page = reverse(f"{NAMESPACE}:sessions_app_session_change", args=[session_id])
    return f"{page}?turn={turn_id}#turn-{turn_id}"


def breadcrumbs(target: Model | type[Model] | None) -> list[tuple[str, str]]:
    """The names and addresses that lead down to a row or a list."""
    match target:
        case None:
            return []
        case type():
            return [(TITLES[target], url(target))]
        case Session():
            return [*breadcrumbs(target.end_user), (str(target), url(target))]
        case EndUser():
            return [*breadcrumbs(target.tenant), (str(target), url(target))]
    return [(str(target), url(target))]
