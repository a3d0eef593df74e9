"""How values are shown, in the lists' columns and in templates."""

from collections.abc import Callable
from datetime import UTC, datetime
from itertools import groupby
from typing import Any

from django.contrib.admin import display
from django.db.models import Model
from django.template.loader import render_to_string
from django.utils.html import format_html, format_html_join

from agenthost.admin import links
from agenthost.protocol.hidden_text import escaped, is_hidden

_TONES = {
    "success": (
        *("completed", "approved", "answered", "active", "delivered", "rated up"),
        *("ready", "alive", "empty", "moving", "up to date"),
    ),
    "danger": (
        *("failed", "denied", "suspended", "revoked", "erasing", "rated down"),
        *("failing", "stopped", "refused", "stalled"),
    ),
    "warning": (
        *("pending", "incomplete", "legal hold", "deleted", "unknown", "outcome unknown", "expired"),
        *("not yet run", "warning", "locked"),
    ),
    "info": ("queued", "in_progress", "running", "revealed", "operator", "reviewer"),
}
# A field, and the badge of a row in which it is set.
_STATES = {
    "erasing": "erasing",
    "held_since": "legal hold",
    "suspended": "suspended",
    "deleted_at": "deleted",
}


def column(title: str, value: Callable[[Any], object], ordering: str | None = None) -> Any:
    """A method for `list_display`. One whose name ends in `_count` is aligned to the right."""
    return display(description=title, ordering=ordering)(lambda _, row: value(row))


def number(value: int | str | None) -> str:
    """A missing value, which reaches a template's filter as "", is 0."""
    return f"{value or 0:,}"


def moment(value: datetime | None) -> str:
    """A time as HTML, with its zone."""
    if not value:
        return "—"
    at = value.astimezone(UTC)
    exact = f"{at:%Y-%m-%d %H:%M:%S} UTC"
    return format_html(
        '<time datetime="{}" title="{}">{}</time>', at.isoformat(timespec="seconds"), exact, moment_text(at)
    )


def moment_text(value: datetime) -> str:
    """Always in UTC, like the limits and the exports, whatever the project's time zone.

    Without USE_TZ, a time is naive and in the process's zone, which is how `astimezone` reads it.
    """
    at = value.astimezone(UTC)
    return f"{at.day} {at:%b %Y, %H:%M} UTC"


def short_id(response_id: str) -> str:
    """The responses of a session start alike."""
    return f"resp_…{response_id[-8:]}"


def unmasked(value: object) -> str:
    """As text, with the characters that could hide or reorder it marked and written as escapes."""
    runs = ((hidden, "".join(run)) for hidden, run in groupby(str(value), is_hidden))
    parts = ([format_html("<mark>{}</mark>", escaped(run)) if hidden else run] for hidden, run in runs)
    return format_html_join("", "{}", parts)


def tone(word: str) -> str:
    return next((tone for tone, words in _TONES.items() if word in words), "")


def badge(word: str, title: str = "") -> str:
    context = {"text": word.replace("_", " "), "variant": tone(word), "size": "md", "label_title": title}
    return render_to_string("unfold/helpers/label.html", context)


def states(row: Model) -> str:
    """The badges of a tenant, a person or a session."""
    words = [word for field, word in _STATES.items() if getattr(row, field, None)]
    return format_html_join(" ", "{}", ([badge(word)] for word in words))


def link(text: Any, href: str = "") -> str:
    """Without `href`, `text` is a row, and the link leads to its page."""
    return format_html('<a class="ah-id" href="{}"><bdi>{}</bdi></a>', href or links.url(text), text)


def link_and_states(row: Model) -> str:
    return format_html("{} {}", link(row), states(row))
