"""Has a chat agent keep its history in its session, from where the host can take it."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from uuid import uuid4
from weakref import WeakKeyDictionary

from agent_framework import InMemoryHistoryProvider, Message, RawAgent

from agenthost.adapters.agent_framework.sessions import loads_history

_SETTINGS = ("store_inputs", "store_outputs", "store_context_messages", "store_context_from")
_reads_session: WeakKeyDictionary[type, bool] = WeakKeyDictionary()


class _History(InMemoryHistoryProvider):
    """To find repeats, the framework serialises every stored message. Only the last few can be one."""

    async def save_messages(
        self, session_id: str | None, messages: Sequence[Message], *, state: Any = None, **others: Any
    ) -> None:
        if state is not None and messages:
            stored, compared = state.get("messages", []), len(messages) + 1
            last = {"messages": stored[-compared:]}
            await super().save_messages(session_id, messages, state=last, **others)
            state["messages"] = [*stored[:-compared], *last["messages"]]


def source_of(agent: RawAgent[Any]) -> str:
    """The key in a session's state under which the agent finds its history."""
    provider = next(filter(loads_history, agent.context_providers), None)
    return provider.source_id if provider else InMemoryHistoryProvider.DEFAULT_SOURCE_ID


async def with_history_in_session(agent: RawAgent[Any]) -> RawAgent[Any]:
    """A copy for one turn. A store of its own would follow neither branches nor deletions."""
    agent = copy.copy(agent)
    loading = [one for one in agent.context_providers if loads_history(one)]
    place = agent.context_providers.index(loading[0]) if loading else 0
    keeper = loading[0] if loading else _History()
    if not isinstance(keeper, InMemoryHistoryProvider) and not await _uses_the_session(keeper):
        settings = {name: getattr(keeper, name) for name in _SETTINGS}
        skips = getattr(keeper, "skip_excluded", False)
        keeper = _History(keeper.source_id, skip_excluded=skips, **settings)
    agent.context_providers = [one for one in agent.context_providers if not loads_history(one)]
    agent.context_providers.insert(place, keeper)
    if agent.default_options.get("store", getattr(agent.client, "STORES_BY_DEFAULT", False)):
        # With both, the framework would leave the history to the model service.
        agent.require_per_service_call_history_persistence = False
    return agent


async def _uses_the_session(provider: Any) -> bool:
    """Whether it reads `state["messages"]`. Each class is asked once, about a session that does not exist."""
    kind = type(provider)
    if kind not in _reads_session:
        mark, found = str(uuid4()), False
        with suppress(Exception):
            loaded = await provider.get_messages(mark, state={"messages": [Message("user", [mark])]})
            found = any(mark in message.text for message in loaded)
        _reads_session[kind] = found
    return _reads_session[kind]
