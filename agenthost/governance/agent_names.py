"""Catches a mistyped name of an agent, with which a suspension, a list or a price would do nothing."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

from agenthost.agents import registry
from agenthost.governance.errors import Refused, checked_agent
from sessions_app.models import DailyUsage, Tenant, Turn
from sessions_app.scopes import across_users

# What tells siblings apart, as in desk-a and desk-b, or desk1 and desk2.
_SERIAL = re.compile(r"[0-9]+|(?<![a-z])[a-z](?![a-z])")


def unknown(tenant: Tenant, names: Iterable[str]) -> list[str]:
    """Those that this process does not serve, and that the tenant has never used."""
    unregistered = set(names) - registry.agents.keys()
    return sorted(unregistered and unregistered - _used(tenant))


def refuse_unknown(tenant: Tenant, names: Iterable[str], param: str = "agent") -> None:
    for name in unknown(tenant, names):
        raise _refusal(checked_agent(name, param), _nearest(name, _visible(tenant)), param)


def refuse_misspelt(tenant: Tenant, names: Iterable[str], param: str = "agent") -> None:
    """Where an agent may be named before it is deployed. Only a slip in a known name is refused."""
    names = set(names)
    for name in unknown(tenant, names):
        refuse_slip(name, _visible(tenant) - names, param)


def refuse_slip(name: str, known: Iterable[str], param: str) -> None:
    serial = _SERIAL.findall(name.lower())
    alike = [
        one for one in known if abs(len(one) - len(name)) <= 1 and _SERIAL.findall(one.lower()) == serial
    ]
    if name not in registry.agents and (meant := _nearest(name, alike)):
        raise _refusal(name, meant, param)


def open_to_all() -> set[str]:
    """A suggestion must not name an agent that its author may hide from a tenant."""
    return {name for name, agent in registry.agents.items() if agent.allow is None}


def _nearest(name: str, known: Iterable[str]) -> str | None:
    by_lower = {one.lower(): one for one in known}
    # In a short name, two swapped letters fall below the cutoff.
    swapped = sorted(one for one in by_lower if sorted(one) == sorted(name.lower()))
    close = get_close_matches(name.lower(), by_lower, 1, cutoff=0.8) or swapped
    return by_lower[close[0]] if close else None


def _visible(tenant: Tenant) -> set[str]:
    return _used(tenant) | open_to_all()


def _used(tenant: Tenant) -> set[str]:
    with across_users():
        unfinished = Turn.objects.filter(tenant=tenant, lease_expires_at__isnull=False)
        ended = DailyUsage.objects.filter(tenant=tenant).values_list("agent", flat=True)
        return {*ended.distinct(), *unfinished.values_list("session__agent", flat=True).distinct()}


def _refusal(name: str, meant: str | None, param: str) -> Refused:
    hint = f"Did you mean “{meant}”?" if meant else "Check its spelling."
    message = f"There is no agent called “{name}”, so nothing was changed. {hint}"
    return Refused(400, "unknown_agent", message, param=param)
