"""Marks the turns that may hold a copy of what was deleted under 1.0.0. The next prune destroys it."""

from datetime import timedelta

from django.db import migrations
from django.utils import timezone


def mark_stale_turns(apps, editor):
    Session, Turn, Item, Approval = (
        apps.get_model("sessions_app", name) for name in ("Session", "Turn", "Item", "Approval")
    )
    if editor.connection.vendor == "postgresql":
        editor.execute("SELECT set_config('agenthost.across_users', 'on', true)")
    alias, now = editor.connection.alias, timezone.now()
    edited = {}
    for session_id, turn_id in (
        Item.objects.using(alias).filter(deleted=True).values_list("turn__session_id", "turn_id")
    ):
        edited.setdefault(session_id, set()).add(turn_id)
    for session_id, roots in edited.items():
        turns, stale, paused = Turn.objects.using(alias).filter(session_id=session_id), set(), set()
        for turn_id, parent_id, kept, open_approvals in turns.order_by("id").values_list(
            "id", "parent_id", "kept", "open_approvals"
        ):
            if parent_id in stale or (turn_id in roots and kept):
                stale.add(turn_id)
                paused.update(open_approvals or ())
        ids = sorted(stale)
        for start in range(0, len(ids), 500):
            turns.filter(id__in=ids[start : start + 500]).update(stale_since=now)
        for approval in Approval.objects.using(alias).filter(session_id=session_id, decided_at=None):
            if approval.public_id in paused:
                approval.status, approval.decided_at = "abandoned", now
                approval.save(update_fields=["status", "decided_at"])
        # Long enough ago that pruning does not wait for its grace period.
        Session.objects.using(alias).filter(id=session_id).update(
            last_deletion_at=now, changed_at=now - timedelta(days=365)
        )


class Migration(migrations.Migration):
    dependencies = [("sessions_app", "0003_deletions")]

    operations = [migrations.RunPython(mark_stale_turns, migrations.RunPython.noop)]
