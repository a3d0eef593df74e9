"""What a tenant's agents cost. Costs are not stored, so each report uses the prices as they are now."""

import re
from bisect import bisect_right
from datetime import date
from decimal import Decimal
from typing import Any

from agenthost.governance import agent_names
from agenthost.governance.days import checked_day
from agenthost.governance.errors import Refused, checked_agent, checked_reason
from agenthost.governance.policy import locked_tenant
from sessions_app import audit
from sessions_app.models import Price, Tenant
from sessions_app.scopes import atomic
from sessions_app.stores import usage

AMOUNT = re.compile(r"[0-9]{1,9}(\.[0-9]{1,6})?")
# A price has six decimals and is for a million tokens, so every cost is a whole number of 10^-12.
COST_PLACES = 12


def set_price(
    tenant: Tenant, agent: str, input: Any, output: Any, since: Any = None, *, actor: str, reason: str = ""
) -> Price:
    """From `since`, or today, until the agent's next price. It replaces one that starts on the same day."""
    reason, amounts = checked_reason(reason, required=False), _amounts(input=input, output=output)
    which: dict[str, Any] = {
        "agent": checked_agent(agent),
        "since": checked_day("since", since) or usage.today(),
    }
    with atomic():
        locked_tenant(tenant)
        if same := Price.objects.filter(tenant=tenant, **which, **amounts).first():
            return same
        row, _ = Price.objects.update_or_create(tenant=tenant, **which, defaults=amounts)
        _record("price.set", row, tenant, actor, reason)
    return row


def refuse_misspelt(tenant: Tenant, agent: str) -> None:
    if not Price.objects.filter(tenant=tenant, agent=checked_agent(agent)).exists():
        agent_names.refuse_misspelt(tenant, [agent])


def remove(tenant: Tenant, agent: str, since: Any = None, *, actor: str, reason: str = "") -> list[Price]:
    """The price that starts on `since`, or all of the agent's."""
    reason, day = checked_reason(reason, required=False), checked_day("since", since)
    with atomic():
        locked_tenant(tenant)
        rows = Price.objects.filter(tenant=tenant, agent=checked_agent(agent)).order_by("since")
        if not (found := list(rows.filter(since=day) if day else rows)):
            message = f"The agent {agent!r} has no price{f' that starts on {day}' if day else ''}."
            raise Refused(404, "not_found", message)
        rows.filter(id__in=[row.id for row in found]).delete()
        for row in found:
            _record("price.remove", row, tenant, actor, reason)
    return found


def of(tenant: Tenant) -> list[Price]:
    return list(Price.objects.filter(tenant=tenant).order_by("agent", "since"))


def describe(row: Price) -> dict[str, str]:
    amounts = {"input": plain(row.input), "output": plain(row.output)}
    return {"agent": row.agent, "since": row.since.isoformat(), **amounts}


def plain(amount: Decimal) -> str:
    """Exact, with no exponent and at least two decimals. It is text, since a JSON reader would round it."""
    whole, _, decimals = f"{amount:f}".partition(".")
    return f"{whole}.{decimals.rstrip('0'):0<2}"


class PriceList:
    """A tenant's prices, to look up by agent and day."""

    def __init__(self, tenant: Tenant) -> None:
        self._by_agent: dict[str, list[tuple[date, int, int]]] = {}
        for row in of(tenant):
            millionths = int(row.input * 10**6), int(row.output * 10**6)
            self._by_agent.setdefault(row.agent, []).append((row.since, *millionths))

    def changes(self) -> list[date]:
        return sorted({since for prices in self._by_agent.values() for since, *_ in prices})

    def cost(self, agent: str, day: date, input_tokens: int, output_tokens: int) -> int | None:
        """In units of COST_PLACES. None if the agent had no price that day."""
        prices = self._by_agent.get(agent, [])
        if not (begun := bisect_right(prices, day, key=lambda price: price[0])):
            return None
        _, input, output = prices[begun - 1]
        return input_tokens * input + output_tokens * output


def _amounts(**given: Any) -> dict[str, Decimal]:
    amounts = {}
    for param, value in given.items():
        # Python writes a small JSON number with an exponent.
        text = f"{Decimal(repr(value)):f}" if type(value) in (int, float) else value
        if not (isinstance(text, str) and AMOUNT.fullmatch(text)):
            rule = "a decimal such as 2.50, from 0, with at most nine digits before the point and six after"
            raise Refused(400, "invalid_value", f"'{param}' must be {rule}.", param=param)
        amounts[param] = Decimal(text)
    return amounts


def _record(action: str, row: Price, tenant: Tenant, actor: str, reason: str) -> None:
    details: dict[str, Any] = describe(row)
    audit.record(action, actor=actor, tenant=tenant.name, reason=reason, **details)
