"""Keeps agents' histories out of `AgentSession.to_dict`, which would be most of a late turn's cost."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from agent_framework import AgentSession, Message, Workflow

from agenthost.adapters.agent_framework import graphs


@contextmanager
def left_as_objects(workflow: Workflow) -> Iterator[None]:
    """Inside this, the framework's executors put their messages into a checkpoint as they are."""
    places = graphs.sessions_in(workflow)
    # An author's own hook may need JSON.
    theirs = [held for one, _, held in places if not _is_the_frameworks(one.on_checkpoint_save)]
    sessions = [held for _, _, held in places if type(held) is AgentSession and held not in theirs]
    for session in sessions:
        vars(session)["to_dict"] = partial(_to_dict, session)
    try:
        yield
    finally:
        for session in sessions:
            vars(session).pop("to_dict", None)


def _is_the_frameworks(hook: Any) -> bool:
    return bool(hook.__module__.startswith(("agent_framework.", "agent_framework_orchestrations.")))


def _to_dict(session: AgentSession) -> dict[str, Any]:
    histories = {key: part["messages"] for key, part in session.state.items() if _is_history(part)}
    rest = copy.copy(session)
    rest.state = session.state | {key: session.state[key] | {"messages": []} for key in histories}
    saved = AgentSession.to_dict(rest)
    for key, messages in histories.items():
        saved["state"][key]["messages"] = messages
    return saved


def _is_history(part: Any) -> bool:
    messages = part.get("messages") if type(part) is dict else None
    return type(messages) is list and all(type(message) is Message for message in messages)
