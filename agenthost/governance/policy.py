"""Tenants, their policy, and suspensions. Admission reads these rows, so a change applies at once."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from django.db.models.functions import Coalesce

from agenthost.agents import registry
from agenthost.governance import agent_names
from agenthost.governance.errors import AGENT_NAME_RULE, Refused, checked_agent, checked_reason, locked_user
from agenthost.runtime import commit
from sessions_app import audit
from sessions_app.conf import conf
from sessions_app.database import on_commit
from sessions_app.models import TENANT_NAME, EndUser, Session, Tenant, Turn
from sessions_app.scopes import Owner, across_users, atomic, transaction_of
from sessions_app.stores import deletion

# Each is a whole number from 1, or None for no limit. `step_days` may also be 0.
FIELDS = (
    "retention_days",
    "step_days",
    "resumable_turns",
    "approval_seconds",
    "turns_per_minute",
    "concurrent_turns",
    "tokens_per_day",
    "user_turns_per_minute",
    "user_concurrent_turns",
    "user_tokens_per_day",
)
KEYS = ("suspended", "suspended_agents", "agents", "unstored", *FIELDS)
# The largest that every JSON reader takes exactly.
MAX_LIMIT = 2**53 - 1
TENANT_NAME_RULE = "up to 128 letters, digits, dots, dashes and underscores, starting with a letter or digit"
Changes = dict[str, list[Any]]


def create_tenant(name: str, *, actor: str) -> Tenant:
    """The tenant of exactly this name, made if it is new. For a name that was typed, use `add_tenant`."""
    return _get_or_create(name, actor)[0]


def add_tenant(name: str, *, actor: str, may_exist: bool = False) -> Tenant:
    """Refuses a name that is taken, or that differs from another only in case."""
    with atomic():
        tenant, made = _get_or_create(name, actor)
        if not (made or may_exist):
            raise Refused(409, "name_taken", f"There is already a tenant called “{name}”.", param="name")
        # Only now, since the audit chain's lock has put two such requests in order.
        if made and (twin := Tenant.objects.filter(name__iexact=name).exclude(id=tenant.id).first()):
            message = f"There is already a tenant called “{twin}”, and names must differ in more than case."
            raise Refused(409, "name_taken", message, param="name")
    return tenant


def _get_or_create(name: str, actor: str) -> tuple[Tenant, bool]:
    if not TENANT_NAME.match(name):
        raise _invalid("tenant", f"A tenant's name is {TENANT_NAME_RULE}.")
    with atomic():
        tenant, made = Tenant.objects.get_or_create(name=name)
        if made:
            audit.record("tenant.create", actor=actor, tenant=name)
    return tenant, made


def describe(tenant: Tenant) -> dict[str, Any]:
    return {name: getattr(tenant, name) for name in KEYS}


def change(
    tenant: Tenant,
    values: Mapping[str, Any],
    *,
    shown: Mapping[str, Any] | None = None,
    actor: str,
    reason: str = "",
) -> Changes:
    """Set some keys of `describe`, and return the old and new value of those that changed.

    With `shown`, the policy as the operator saw it, only their differences from that are applied.
    """
    reason = checked_reason(reason, required=False)
    wanted = {name: _checked(name, value) for name, value in values.items()}
    with atomic():
        old = describe(locked_tenant(tenant))
        if shown:
            wanted = _edits(wanted, shown, old)
        changes = {name: [old[name], value] for name, value in wanted.items() if value != old[name]}
        if changes:
            Tenant.objects.filter(id=tenant.id).update(**wanted)
            audit.record("policy.change", actor=actor, tenant=tenant.name, reason=reason, changes=changes)
    # Once the change is committed, so that no turn can be admitted after the sweep.
    if "suspended" in changes and wanted["suspended"]:
        on_commit(partial(commit.cancel_in_tenant, tenant.id))
    if "suspended_agents" in changes:
        on_commit(partial(commit.cancel_in_tenant, tenant.id, session__agent__in=wanted["suspended_agents"]))
    if "agents" in changes and wanted["agents"] is not None:
        on_commit(partial(_cancel_other_agents, tenant, wanted["agents"]))
    if "resumable_turns" in changes and wanted["resumable_turns"]:
        _have_pruning_revisit(tenant)
    return changes


def refuse_mistyped_agents(tenant: Tenant, values: Mapping[str, Any]) -> None:
    """For a change that was typed. A name that a list has already may stay."""
    if "agents" in values:
        allowed = _checked("agents", values["agents"]) or ()
        agent_names.refuse_misspelt(
            tenant, {*allowed} - {*agent_names.unknown(tenant, tenant.agents or ())}, "agents"
        )
    if "suspended_agents" in values:
        added = {*_checked("suspended_agents", values["suspended_agents"])} - {*tenant.suspended_agents}
        # Without the code, a process cannot tell an unused agent from one that does not exist.
        refuse = agent_names.refuse_unknown if registry.agents else agent_names.refuse_misspelt
        refuse(tenant, added, "suspended_agents")


def suspend_tenant(tenant: Tenant, suspended: bool, *, actor: str, reason: str = "") -> bool:
    """Refuse all of a tenant's requests, or stop doing so. False if nothing changed."""
    return bool(change(tenant, {"suspended": suspended}, actor=actor, reason=reason))


def suspend_agent(tenant: Tenant, agent: str, suspended: bool, *, actor: str, reason: str = "") -> bool:
    """Refuse a tenant's new turns for one agent, or stop doing so. False if nothing changed."""
    refuse_mistyped_agents(tenant, {"suspended_agents": [checked_agent(agent)]})
    with atomic():
        others = [name for name in locked_tenant(tenant).suspended_agents if name != agent]
        agents = [*others, agent] if suspended else others
        return bool(change(tenant, {"suspended_agents": agents}, actor=actor, reason=reason))


def suspend_user(owner: Owner, suspended: bool, *, actor: str, reason: str = "") -> bool:
    """Refuse all of a user's requests, or stop doing so. False if nothing changed."""
    reason = checked_reason(reason, required=False)
    with transaction_of(owner):
        if (user := locked_user(owner)).suspended == suspended:
            return False
        EndUser.objects.of(owner).update(suspended=suspended)
        if suspended:
            commit.cancel_running(owner)
        action = "user.suspend" if suspended else "user.unsuspend"
        audit.record(action, actor=actor, tenant=owner.tenant, subject=owner.id, reason=reason, uid=user.uid)
    return True


def locked_tenant(tenant: Tenant) -> Tenant:
    row = Tenant.objects.select_for_update(no_key=True).filter(id=tenant.id).first()
    if row is None:
        raise Refused(404, "not_found", "This tenant has been erased.")
    return row


def _edits(wanted: dict[str, Any], shown: Mapping[str, Any], current: dict[str, Any]) -> dict[str, Any]:
    edits = {name: value for name, value in wanted.items() if value != shown[name]}
    if (key := "suspended_agents") in edits:  # Each name is a suspension of its own.
        added, lifted = {*edits[key]} - {*shown[key]}, {*shown[key]} - {*edits[key]}
        edits[key] = sorted({*current[key], *added} - lifted)
    return edits


def _checked(name: str, value: Any) -> Any:
    if name == "suspended":
        if type(value) is not bool:
            raise _invalid(name, "'suspended' must be true or false.")
    elif name == "suspended_agents":
        if not _are_names(value):
            raise _invalid(name, f"Suspended agents are a list of names, each of {AGENT_NAME_RULE}.")
        return sorted(set(value))
    elif name == "agents":
        if value is not None and not _are_names(value):
            raise _invalid(
                name, f"'agents' must be unset for all, or a list of names, each of {AGENT_NAME_RULE}."
            )
        return value and sorted(set(value))
    elif name == "unstored":
        if value not in Tenant.Unstored.values:
            raise _invalid(name, f"'unstored' must be one of: {', '.join(Tenant.Unstored.values)}.")
    elif name not in FIELDS:
        raise _invalid(name, f"A policy has only {', '.join(KEYS)}.")
    elif value is not None:
        least = 0 if name == "step_days" else 1
        if not (type(value) is int and least <= value <= MAX_LIMIT):
            rule = f"a whole number from {least} to {MAX_LIMIT}, or unset for no limit"
            raise _invalid(name, f"'{name}' must be {rule}.")
    return value


def _are_names(value: Any) -> bool:
    return type(value) is list and all(type(one) is str and registry.NAME.fullmatch(one) for one in value)


def _cancel_other_agents(tenant: Tenant, allowed: list[str]) -> None:
    with across_users():
        unfinished = Turn.objects.filter(tenant=tenant, lease_expires_at__isnull=False)
        others = set(unfinished.values_list("session__agent", flat=True)) - set(allowed)
    commit.cancel_in_tenant(tenant.id, session__agent__in=others)


def _invalid(param: str, message: str) -> Refused:
    return Refused(400, "invalid_value", message, param=param)


def _have_pruning_revisit(tenant: Tenant) -> None:
    """Pruning visits only sessions that have changed, and a new policy applies to idle ones too."""
    after = 0
    while True:
        with across_users(write=True):
            idle = Session.objects.filter(tenant=tenant, changed_at=None, id__gt=after)
            batch = list(idle.order_by("id").values_list("id", flat=True)[: conf().batch_size])
            if not batch:
                return
            Session.objects.filter(id__in=batch).update(changed_at=Coalesce("changed_at", "active_at"))
        after = batch[-1]
        deletion.pause_between_batches()
