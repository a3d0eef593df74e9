"""An operator sees what each run of pruning removed in their tenants, and why."""

from datetime import timedelta

from agenthost.admin.removals import WHY
from agenthost.governance import erasure, pruning
from checkpoints_app.models import PruneRun, Removal
from sessions_app import clock
from sessions_app.models import Action, Delivery, Memory, Session, StoredFile, Tenant, UserUsage
from tests.support.admin import operator, path_of, words
from tests.support.database import change, rows

COUNTED = {
    "idle_sessions": Session,
    "memories": Memory,
    "actions": Action,
    "files": StoredFile,
    "usage": UserUsage,
    "deliveries": Delivery,
}


def test_a_runs_parts_say_what_went_in_which_tenant_and_why(ours, theirs, admin):
    old = clock.now() - timedelta(days=400)
    Tenant.objects.update(retention_days=30)
    dates = {Session: "active_at", Memory: "updated_at", Action: "started_at", StoredFile: "used_at"}
    for model, field in {**dates, Delivery: "created_at"}.items():
        change(model, {field: old})
    change(UserUsage, {"day": old.date()})
    before = {kind: len(rows(model, end_user_id=ours.user_id)) for kind, model in COUNTED.items()}
    pruning.prune(dry_run=True)
    assert not Removal.objects.exists()

    run = pruning.prune()

    own = {row.kind: row.count for row in run.removals.filter(tenant_id=ours.tenant_id)}
    assert all(before.values())
    assert own.items() >= before.items()
    assert sum(row.size for row in run.removals.all()) == run.bytes_freed
    assert f"Expired sessions: {run.sessions_expired} " in words(admin.get(path_of("pruning")))
    page = words(operator("sam", "viewer", "ours").get(path_of("pruned", run=run.id)))
    assert f"ours Expired sessions {own['idle_sessions']} " in page
    assert (WHY["idle_sessions"] in page, "theirs" in page) == (True, False)
    assert set(WHY) == set(Removal.Kind.values)

    erasure.erase_tenant(Tenant.objects.get(name="theirs"), actor="test", reason="Asked.")
    page = words(admin.get(path_of("pruned")))
    assert ("An erased tenant Expired sessions" in page, "theirs" in page) == (True, False)


def test_an_old_run_keeps_only_its_totals(admin):
    for days in (Removal.KEPT_DAYS + 1, Removal.KEPT_DAYS - 1):
        run = PruneRun.objects.create(scheduled=True, started_at=clock.now() - timedelta(days))
        run.removed(Tenant.objects.get().id, Removal.Kind.MEMORIES, days)
        run.save_removals()

    pruning.prune()

    assert [row.run for row in Removal.objects.all()] == [run]
    assert f"Memories: {Removal.KEPT_DAYS + 1} " in words(admin.get(path_of("pruning")))
