"""What a tenant's `step_days` gives up."""

from collections.abc import Iterator
from datetime import timedelta

from django.db.models import Q
from django.db.models.functions import Length

from sessions_app import clock, clock_jumps
from sessions_app.conf import conf
from sessions_app.models import Tenant, TurnSteps
from sessions_app.scopes import Owner, across_users, transaction_of
from sessions_app.stores import deletion, owners, steps


def users_with_old_steps() -> Iterator[int]:
    for tenant in Tenant.objects.exclude(step_days=None):
        with across_users():
            old = TurnSteps.objects.filter(_is_old(tenant), tenant=tenant, end_user__held_since=None)
            found = list(old.values_list("end_user_id", flat=True).distinct())
        yield from found


def expire(owner: Owner, *, dry_run: bool) -> Iterator[tuple[int, int]]:
    """Delete a user's old steps. Yields the count and the size of each batch."""
    after = 0
    while batch := _expire_batch(owner, after, dry_run):
        yield len(batch), sum(batch.values())
        if len(batch) < conf().batch_size:
            return
        after = max(batch)
        deletion.pause_between_batches()


def _expire_batch(owner: Owner, after: int, dry_run: bool) -> dict[int, int]:
    with transaction_of(owner):
        user = owners.lock(owner)
        if user is None or user.held_since or user.tenant.step_days is None or clock_jumps.is_doubted():
            return {}
        old = TurnSteps.objects.of(owner).filter(_is_old(user.tenant), id__gt=after).order_by("id")
        found = list(old.values_list("id", Length("body"), "prompt")[: conf().batch_size])
        sizes = {row_id: size for row_id, size, _ in found}
        if not dry_run:
            TurnSteps.objects.of(owner).filter(id__in=sizes).delete()
            steps.unused_prompts(owner, Q(digest__in={prompt for *_, prompt in found if prompt})).delete()
    return sizes


def _is_old(tenant: Tenant) -> Q:
    since = clock.now() - timedelta(days=min(tenant.step_days or 0, 365_000))
    # Or steps that were stamped by a clock that ran ahead would outlast the policy.
    ahead = Q(created_at__gt=clock.activity() + clock.TOLERANCE)
    return Q(created_at__lt=since) | ahead if tenant.step_days else Q()
