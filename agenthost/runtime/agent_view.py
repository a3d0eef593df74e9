"""Builds the `Turn` that an agent is given."""

from functools import partial

from agenthost.agents.history import newest
from agenthost.agents.registry import Agent
from agenthost.agents.turn import Caller, Turn
from agenthost.protocol.items import Item, answered_id
from agenthost.protocol.request import options_in
from agenthost.protocol.tools import functions_in
from agenthost.protocol.transcripts import is_system, without_preamble
from agenthost.runtime import (
    direct_callers,
    input_files,
    opaque_ids,
    stored,
)
from agenthost.runtime.admission import Admitted
from agenthost.runtime.history import History
from agenthost.runtime.translation import Translation
from agenthost.runtime.turn_actions import TurnActions
from agenthost.runtime.turn_stores import TurnCheckpoints, TurnMemory


def build(
    admitted: Admitted,
    agent: Agent,
    files: input_files.Contents | None,
    output: Translation,
    actions: TurnActions,
    checkpoints: TurnCheckpoints,
    memory: TurnMemory,
) -> Turn:
    row, pauses = admitted.turn, admitted.pauses
    identity, name, rewind = admitted.identity, agent.name, admitted.rewind
    # The agent's own tool wins over a function of the same name, also where no adapter can list it.
    functions = functions_in(admitted.echo.get("tools", ()))
    return Turn(
        _identity=identity,
        caller=Caller(
            key=admitted.user_key,
            restricted=direct_callers.is_restricted(identity, name),
            sees_results=direct_callers.sees_results(identity, name),
        ),
        may_store=agent.allow_stored_output,
        may_trace=agent.tracing,
        reviewed=agent.reviewed,
        missed_count=rewind.missed if rewind else 0,
        missed_notes=rewind.notes if rewind else None,
        _load_history=partial(
            _history,
            admitted.history,
            admitted.host_items,
            admitted.input,
            agent.history_limit,
            admitted.hides_preamble,
            files,
        ),
        _output=output,
        _actions=actions,
        agent=name,
        response_id=row.response_id,
        session_key=opaque_ids.session_key(row.session),
        input=admitted.input if files is None else input_files.inlined(admitted.input, files),
        instructions=admitted.echo.get("instructions"),
        tools=stored.copy([one for one in functions if one["name"] not in agent.reviewed]),
        options=stored.copy(options_in(admitted.echo)),
        state=admitted.state,
        checkpoints=checkpoints,
        memory=memory,
        approvals=list(pauses.decisions),
        answers=list(pauses.answers),
        outcomes=list(pauses.outcomes),
        waiting=list(pauses.waiting.values()),
        resumed=admitted.resumed,
        resumable=row.attempts_left > 0,
    )


def _history(
    history: History,
    host_items: list[bytes],
    upcoming: list[Item],
    limit: int | None,
    hides_preamble: bool,
    files: input_files.Contents | None,
) -> list[Item]:
    items = None if limit is None else _needed_for(limit, history, stored.decode_items(host_items), upcoming)
    # Only the whole history shows whether a system message is part of its preamble.
    if items is None or (hides_preamble and any(map(is_system, items))):
        items = stored.decode_items([*history, *host_items])
        items = without_preamble(items) if hides_preamble else items
    items = items if limit is None else newest(items, limit, upcoming)
    return items if files is None else input_files.inlined(items, files)


def _needed_for(limit: int, history: History, host_items: list[Item], upcoming: list[Item]) -> list[Item]:
    """All that `newest` looks at: the last items, and the earlier calls that those or `upcoming` answer."""
    last = history.newest(limit) + host_items
    return history.asking(map(answered_id, last + upcoming), before_newest=limit) + last
