"""Which version of its agent a turn belongs to: the one that asked, or else the one registered last."""

from collections.abc import Collection
from dataclasses import dataclass

from agenthost.agents import registry
from agenthost.agents.registry import Agent
from agenthost.protocol.errors import ApiError
from agenthost.protocol.items import Item, pause_answered_by
from sessions_app.models import Approval, Turn
from sessions_app.scopes import Owner
from sessions_app.stores import approvals

# Where any message would answer a question, this one leaves a question that no version can take.
SKIP = "skip"


@dataclass(eq=False)
class OtherVersion(Exception):
    """Ends an admission that has to be repeated for this version."""

    agent: Agent


def check(
    owner: Owner, agent: Agent, parent: Turn | None, items: list[Item], answered: Collection[Approval]
) -> None:
    """Return if `agent` is the version for these new items, which answer these pending pauses."""
    wanted = _continued(owner, agent.name, parent, items, answered) if parent else None
    if (wanted := wanted or registry.agents.get(agent.name, agent)) is not agent:
        raise OtherVersion(wanted)


def is_served(owner: Owner, row: Approval) -> bool:
    """Whether this process has the version that asked."""
    return registry.find(row.session.agent, _asker(owner, row)) is not None


def _continued(
    owner: Owner, name: str, parent: Turn, items: list[Item], answered: Collection[Approval]
) -> Agent | None:
    """The version whose paused run goes on, if one does."""
    moves_on = any(item["type"] == "message" for item in items)
    open_here = parent.open_approvals or ()
    paused = [row for row in answered if row.public_id in open_here]
    if not paused and not moves_on:
        paused = [row for row in approvals.by_ids(owner, open_here).values() if not row.decided_at]
    if not paused:
        # The outputs of a client's functions. Those are in the history, so any version can take them.
        return registry.find(name, parent.agent_version) if parent.ran and items and not moves_on else None
    row = paused[0]
    version = parent.agent_version if row.turn_id == parent.id else _asker(owner, row)
    if asker := registry.find(name, version):
        return asker
    # A new message denies what is open anyway.
    if moves_on and all(item.get("approve") is False for item in items if pause_answered_by(item)):
        return None
    skipping = f" If it was shown as text, send `{SKIP}`." if row.is_question else ""
    message = (
        f"Version {version} of this agent paused here, and is not served. The pause is still open. "
        f"To go on without it, send a new message.{skipping}"
    )
    raise ApiError(400, "agent_version_not_served", message, param="input")


def _asker(owner: Owner, row: Approval) -> str:
    return Turn.objects.of(owner).values_list("agent_version", flat=True).get(id=row.turn_id)
