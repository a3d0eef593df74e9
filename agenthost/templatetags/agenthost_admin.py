"""Filters and tags for the admin's templates."""

from datetime import UTC, datetime

from django import template
from django.utils.html import format_html

from agenthost.admin import pages

register = template.Library()
register.simple_tag(pages.turn_url)

_TONES = {
    "success": ("completed", "approved", "answered", "active", "ready", "alive"),
    "danger": ("failed", "denied", "suspended", "revoked", "failing", "stopped", "erasing", "refused"),
    "warning": ("pending", "incomplete", "legal hold", "deleted", "not yet run", "warning"),
    "info": ("queued", "in_progress", "revealed", "operator"),
}


@register.filter
def number(value: int | str | None) -> str:
    """A missing value, which reaches a filter as "", is 0."""
    return f"{value or 0:,}"


@register.filter
def moment(value: datetime | None) -> str:
    """Always in UTC, like the limits and the exports, whatever the project's time zone."""
    if not value:
        return "—"
    at = value.astimezone(UTC)
    return format_html(
        '<time title="{}">{}</time>', f"{at:%Y-%m-%d %H:%M:%S} UTC", f"{at.day} {at:%b %Y, %H:%M}"
    )


@register.inclusion_tag("unfold/helpers/label.html")
def badge(word: str) -> dict[str, str]:
    tone = next((tone for tone, words in _TONES.items() if word in words), "")
    return {"text": word.replace("_", " "), "variant": tone, "size": "md"}
