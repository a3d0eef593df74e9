"""What is still owed to each version of each agent, for `preflight`."""

from collections import Counter
from collections.abc import Iterator, Mapping

from django.db.models import Count, Q, QuerySet
from django.template.defaultfilters import pluralize

from agenthost.agents import registry
from agenthost.agents.registry import Agent
from sessions_app.models import Approval, Session, Tenant, Turn
from sessions_app.scopes import across_users
from sessions_app.stores import renames


def summary() -> Iterator[tuple[str, str]]:
    """A verdict and a sentence for each old version, and for each missing one that is needed."""
    with across_users():
        pauses = _by_version(_open_pauses(), "turn__agent_version")
        turns = _by_version(Turn.objects.filter(lease_expires_at__isnull=False), "agent_version")
    old = [(one.name, one.version) for agent in registry.agents.values() for one in agent.earlier]
    missing = sorted(key for key in pauses.keys() | turns.keys() if registry.find(*key) is None)
    for key in old + missing:
        name = "{} version {}".format(*key)
        owed = f"{pauses[key]} open pause{pluralize(pauses[key])}"
        owed += f" and {turns[key]} unfinished turn{pluralize(turns[key])}"
        if key in missing:
            yield "MISSING", f"{name} is not registered, and has {owed}."
        elif pauses[key] or turns[key]:
            yield "keep", f"{name} has {owed}."
        else:
            yield "done", f"{name} has no pauses or unfinished turns left, and can be removed."


def stranded(fingerprints: Mapping[Agent, str]) -> Iterator[str]:
    """The sessions that these versions could not go on with, and why."""
    resumable, runnable = Q(pk__in=[]), Q(pk__in=[])
    for agent, fingerprint in fingerprints.items():
        resumable |= Q(session__agent=agent.name, turn__agent_version=agent.version, fingerprint=fingerprint)
        runnable |= Q(session__agent=agent.name, agent_version=agent.version)
    with across_users():
        # A turn in the foreground ends in the process that began it.
        queued = Turn.objects.filter(lease_expires_at__isnull=False, background=True).exclude(runnable)
        needed = dict(queued.values_list("session_id", "agent_version"))
        paused = _open_pauses().exclude(resumable)
        needed |= dict(paused.values_list("session_id", "turn__agent_version"))
        rows = Session.objects.filter(
            Q(id__in=paused.values("session_id")) | Q(id__in=queued.values("session_id"))
        )
        for session in rows.filter(deleted_at=None).select_related("end_user", "tenant").order_by("id"):
            if session.agent not in registry.agents:
                why = "its agent is not registered"
            elif registry.find(session.agent, version := needed.get(session.id, "")):
                why = "its workflow changed shape"
            else:
                why = f"its version {version} is not registered"
            yield f"{session.tenant} {session.address(session.end_user.user_id)}: {why}"


def unfinished_renames() -> Iterator[str]:
    for tenant in Tenant.objects.filter(renames__isnull=False).order_by("name"):
        if moving := renames.unfinished(tenant):
            yield f"In {tenant}, `agenthost agents rename {moving.old} {moving.new}` has not finished."


def _open_pauses() -> QuerySet[Approval]:
    """With those that a reviewer has decided and no turn has taken yet."""
    unsettled = Q(decided_at=None) | Q(unused=True)
    return Approval.objects.filter(unsettled, item_deleted=False, session__deleted_at=None)


def _by_version(rows: QuerySet[Approval] | QuerySet[Turn], version: str) -> Counter[tuple[str, str]]:
    counted = rows.values_list("session__agent", version).annotate(count=Count("id"))
    return Counter({(name, its_version): count for name, its_version, count in counted})
