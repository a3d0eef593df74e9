"""Which version of its agent a turn belongs to: the one that asked, or else the one registered last."""

from collections.abc import Collection
from dataclasses import dataclass

from agenthost.agents import registry
from agenthost.agents.registry import Agent
from agenthost.protocol.errors import ApiError
from agenthost.protocol.items import Item, is_user_message, pause_answered_by, text_of
from sessions_app.models import Approval, Turn
from sessions_app.scopes import Owner
from sessions_app.stores import approvals

# The message that gives up a pause whose version is not served, where no other message would.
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


def reviewed(agent: Agent) -> frozenset[str]:
    """The tools that a user cannot approve. A review that a deployment adds covers older pauses too."""
    return agent.reviewed | registry.agents.get(agent.name, agent).reviewed


def is_skipped(owner: Owner, row: Approval, items: list[Item]) -> bool:
    """Not just any message, since during a deployment another instance may have the version."""
    said = next((text_of(item) for item in reversed(items) if is_user_message(item)), "")
    return said.strip().lower() == SKIP and registry.find(row.session.agent, _asker(owner, row)) is None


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
    way_out = f"the message `{SKIP}`" if row.is_question or row.needs_reviewer else "a new message"
    message = (
        f"Version {version} of this agent paused here, and is not served. The pause is still open. "
        f"To go on without it, send {way_out}."
    )
    raise ApiError(400, "agent_version_not_served", message, param="input")


def _asker(owner: Owner, row: Approval) -> str:
    return Turn.objects.of(owner).values_list("agent_version", flat=True).get(id=row.turn_id)
