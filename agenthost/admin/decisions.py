"""Who decided an approval, and when, in words."""

from django.utils.html import format_html

from agenthost.admin.columns import moment
from agenthost.governance.approvals import DECIDERS
from sessions_app.models import Approval


def decider(kind: str, name: str = "") -> str:
    """Empty for a decision of 1.0.0, which did not record it."""
    if kind == Approval.Decider.REVIEWER:
        return format_html("reviewer <strong><bdi>{}</bdi></strong>", name)
    return DECIDERS.get(kind, "")


def in_words(row: Approval) -> str:
    """Follows a badge with its status. Empty while it is pending."""
    if not row.decided_at:
        return ""
    who, when = decider(row.decider, row.decider_name), moment(row.decided_at)
    return format_html("by {} on {}", who, when) if who else format_html("on {}", when)
