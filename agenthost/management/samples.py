"""The sample traffic behind `demo`. Every turn really runs, and then its dates are moved into the past."""

import asyncio
import logging
import random
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta

from django.db.models import F

import agenthost
from agenthost import demo  # noqa: F401  It registers "echo" and "refunds".
from agenthost.agents.turn import Identity
from agenthost.governance import holds, policy, prices, pruning
from agenthost.resources import feedback
from agenthost.testing import Host, User
from checkpoints_app.models import Checkpoint, PruneRun
from sessions_app import audit, clock
from sessions_app.models import (
    Action,
    ApiKey,
    Approval,
    DailyUsage,
    EndUser,
    Feedback,
    Memory,
    Session,
    Tenant,
    Turn,
    TurnSteps,
    UserUsage,
)
from sessions_app.scopes import across_users, atomic
from sessions_app.stores import keys
from sessions_app.stores.usage import today

DAYS = 30
TENANTS = {
    "demo-shop": ("alice", "bob", "carol@example.com", "auth0|5f7c8e", "dave"),
    "demo-outlet": ("alice", "erin", "urn:outlet:42"),
}
_GOODS = ("kettle", "desk lamp", "rain jacket", "bicycle pump", "tent")
_DATES = {
    EndUser: ("created_at",),
    Memory: ("updated_at",),
    TurnSteps: ("created_at",),
    Session: ("created_at", "active_at", "changed_at"),
    Turn: ("created_at", "finished_at"),
    Approval: ("created_at", "decided_at"),
    Checkpoint: ("created_at",),
    Action: ("started_at", "finished_at"),
    Feedback: ("created_at",),
}


@agenthost.agent("support")
async def support(turn: agenthost.Turn) -> AsyncIterator[agenthost.Output]:
    usage = agenthost.Usage(180 + 60 * len(turn.history), 20 + len(turn.text))
    with turn.model_call("sample-model", instructions="You help the customers of a shop.") as call:
        await asyncio.sleep(0.01)
        call.end(usage)
    if "invoice" in turn.text:
        raise TimeoutError("The billing service did not answer.")
    if "pump" in turn.text:
        with suppress(LookupError):
            async with turn.action("find_order", {"item": "bicycle pump"}):
                raise LookupError("No order has this item.")
        yield "Sorry, I cannot find that order."
    elif goods := next((goods for goods in _GOODS if goods in turn.text), None):
        yield agenthost.Reasoning(f"They ask about a {goods}, so the order has to be looked up first.")
        yield agenthost.ToolCall("find_order", {"item": goods}, {"status": "shipped", "arrives": "Thursday"})
        await turn.memory.put("last_order", {"item": goods})
        yield f"Your {goods} has shipped, and arrives on Thursday."
    else:
        yield "Yes. I have noted that for the courier."
    yield usage


def run(*, actor: str) -> Iterator[int]:
    """Run one day after another, and yield the number of turns in each."""
    chance = random.Random(0)
    with _audited_earlier(timedelta(DAYS)):
        tenants = [policy.create_tenant(name, actor=actor) for name in TENANTS]
        for tenant in tenants:
            keys.create(tenant, actor=actor, label="Sample key, which nobody has")
        policy.change(tenants[0], {"retention_days": 90, "user_tokens_per_day": 200_000}, actor=actor)
        for agent in ("support", "refunds"):
            prices.set_price(tenants[0], agent, "2.50", "10", today() - timedelta(DAYS), actor=actor)
    for made in (Tenant.objects.filter(name__in=TENANTS), ApiKey.objects.filter(tenant__in=tenants)):
        made.update(created_at=F("created_at") - timedelta(DAYS))
    # The days differ in their time, but none may slip into the UTC day before.
    minutes_today = (clock.now() - clock.start_of(today())) // timedelta(minutes=1)
    logging.disable(logging.ERROR)  # Some of these turns are meant to fail.
    try:
        with Host(raise_failures=False) as host:
            for days_ago in reversed(range(DAYS)):
                back = timedelta(days_ago, minutes=days_ago * 37 % min(300, minutes_today + 1))
                with _audited_earlier(back):
                    began = clock.now()
                    _day(host, chance, DAYS - days_ago)
                    turns = _move_back(tenants, began, back, actor)
                yield turns
    finally:
        logging.disable(logging.NOTSET)
    with across_users():
        held = EndUser.objects.select_related("tenant").get(tenant=tenants[0], user_id="bob")
    holds.place(held.as_owner(), actor=actor, reason="Sample hold: a disputed refund.")


@contextmanager
def _audited_earlier(back: timedelta) -> Iterator[None]:
    audit.backdating = back
    try:
        yield
    finally:
        audit.backdating = timedelta()


def _day(host: Host, chance: random.Random, day: int) -> None:
    shop = next(iter(TENANTS))
    for number in range(chance.randint(2, 4) + day // 8):
        name = chance.choice([shop, *TENANTS])
        who = Identity(tenant=name, user_id=chance.choice(TENANTS[name]))
        _chat(User(host, who), chance, f"chat-{day}-{number}")
    if day == DAYS:
        _branching_refund(User(host, Identity(tenant=shop, user_id="alice", call_id="call-7")))


def _chat(user: User, chance: random.Random, conversation: str) -> None:
    goods, roll = chance.choice(_GOODS), chance.random()
    if roll < 0.55:
        reply = user.send(f"Where is my {goods}?", agent="support", conversation=conversation)
        if roll > 0.25:
            rating, comment = ("down", "But I did order one.") if "pump" in goods else ("up", "")
            with atomic():
                feedback.give(user.identity, reply.id, rating, comment)
        if roll < 0.12:
            reply.send("Please send me the invoice.")
        reply.send("Can it be left with a neighbour?")
    elif roll < 0.95:
        asked = user.send(f"The {goods} is broken. Please refund {chance.randint(15, 240)}.", agent="refunds")
        if roll < 0.77:
            asked.approve()
        elif roll < 0.9:
            asked.deny("I would rather have a new one.")
    else:
        user.send("Is anyone there?", agent="echo")


def _branching_refund(user: User) -> None:
    """A session with a bit of everything, whose middle checkpoints are too young to prune."""
    paid = user.send("The kettle arrived dented. Please refund 40.", agent="refunds").approve()
    paid.send("Refund the 12 for delivery too.").deny("Keep it as credit.")
    paid.send("Refund the 6 for gift wrap too.")


def _move_back(tenants: list[Tenant], began: datetime, back: timedelta, actor: str) -> int:
    """Date what these tenants did since `began` earlier, prune, and count its turns."""
    day = began.astimezone(UTC).date()
    with across_users(write=True):
        turns = Turn.objects.filter(end_user__tenant__in=tenants, created_at__gte=began).count()
        for used in (DailyUsage.objects.all(), UserUsage.objects.all()):
            used.filter(tenant__in=tenants, day=day).update(day=day - timedelta(back.days))
        for model, fields in _DATES.items():
            ours = {"tenant__in" if model is EndUser else "end_user__tenant__in": tenants}
            fresh = model._default_manager.filter(**ours, **{f"{fields[0]}__gte": began})
            fresh.update(**{field: F(field) - back for field in fields})
    if back:
        done = pruning.prune(actor=actor)
        PruneRun.objects.filter(id=done.id).update(
            **{name: F(name) - back for name in ("started_at", "active_at", "finished_at")}
        )
    return turns
