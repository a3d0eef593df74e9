"""The AgentSession that is stored with each turn. It never holds history or a pending call."""

import inspect
import logging
from collections.abc import Iterable
from typing import Any
from uuid import uuid4

from agent_framework import AgentSession, HistoryProvider, InMemoryHistoryProvider

from agenthost import Turn
from agenthost.adapters.agent_framework import private

logger = logging.getLogger(__name__)

STATE_KEY = "agent_framework.session/1"
APPROVAL_STATE = "tool_approval"
# The host records what is pending. Left in the session, it could be resumed once for each branch.
_PENDING = (
    "pending_approval_requests",
    "already_approved_approval_request_groups",
    "pending_mixed_pause_batch",
    "queued_approval_requests",
    "collected_approval_responses",
)


def loads_history(provider: object) -> bool:
    return isinstance(provider, HistoryProvider) and provider.load_messages


def renewed(session: AgentSession, turn: Turn) -> AgentSession:
    """Gives the session a new id after a deletion. A provider may hold deleted text under the old one."""
    if turn.missed_notes is None:
        return session
    return AgentSession.from_dict(session.to_dict() | {"session_id": str(uuid4())})


async def restore(agent: Any, turn: Turn) -> AgentSession:
    if stored := turn.state.get(STATE_KEY):
        return renewed(AgentSession.from_dict(stored), turn)
    created = agent.create_session()
    session: AgentSession = await created if inspect.isawaitable(created) else created
    return session


def keep(session: AgentSession, turn: Turn, agents: Iterable[Any], *, may_store: bool) -> None:
    if session.service_session_id and not may_store:
        logger.warning("The model service of %s kept a conversation, though told not to.", turn.agent)
    # Continuing the service's conversation would show the model its history twice.
    session.service_session_id = None
    state = session.state
    state.pop(private.BUDGET_STATE, None)
    providers = (provider for agent in agents for provider in agent.context_providers)
    sources = [one.source_id for one in providers if isinstance(one, InMemoryHistoryProvider)]
    for source in [InMemoryHistoryProvider.DEFAULT_SOURCE_ID, *sources]:
        state.get(source, {}).pop("messages", None)
    for part in state.values():
        if isinstance(part, dict):
            for key in _PENDING:
                part.pop(key, None)
    turn.state[STATE_KEY] = session.to_dict()
