"""The addresses of the admin's pages, and the breadcrumbs that lead to them."""

from typing import Any

from django.db.models import Model
from django.urls import reverse

NAMESPACE = "agenthost"


def url(target: Model | type[Model], view: str = "", **query: Any) -> str:
    """A row's page or a model's list, or with `view`, one of their actions."""
    args, default = ([target.pk], "change") if isinstance(target, Model) else ([], "changelist")
    name = f"{target._meta.app_label}_{target._meta.model_name}_{view or default}"
    return reverse(f"{NAMESPACE}:{name}", args=args, query=query)


def named(name: str) -> str:
    return reverse(f"{NAMESPACE}:{name}")


def turn_url(session_id: int, turn_id: int) -> str:
    """The page of a transcript that has this turn, scrolled to it."""
    page = reverse(f"{NAMESPACE}:sessions_app_session_change", args=[session_id])
    return f"{page}?turn={turn_id}#turn-{turn_id}"


def timeline_url(session_id: int, turn_id: int) -> str:
    """The page of one turn, with its steps."""
    return reverse(f"{NAMESPACE}:sessions_app_session_turn", args=[session_id, turn_id])


def approval_url(public_id: str) -> str:
    return reverse(f"{NAMESPACE}:sessions_app_approval_change", args=[public_id])


def breadcrumbs(target: Any) -> list[tuple[str, str]]:
    """The names and addresses that lead down to a row, or to a `ModelAdmin`'s list."""
    if not isinstance(target, Model):
        return [(target.title, target.list_url())] if target else []
    parent = getattr(target, "end_user", None) or getattr(target, "tenant", None)
    return [*breadcrumbs(parent), (str(target), url(target))]
