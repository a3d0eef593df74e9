"""Which agent a request is for."""

from agenthost.agents import registry
from agenthost.agents.turn import Identity
from agenthost.protocol.errors import ApiError
from agenthost.protocol.ids import RESPONSE_ID
from agenthost.protocol.items import pause_answered_by
from agenthost.protocol.request import ResponseRequest
from agenthost.runtime import admission, callers, placement
from sessions_app import db
from sessions_app.stores import approvals, sessions, turns


async def choose_agent(identity: Identity, request: ResponseRequest) -> registry.Agent:
    param, name = next(iter(request.agent_names.items()), ("model", None))
    if name in registry.agents:
        return registry.agents[name]
    default = registry.default_agent()
    # Many clients insist on the name of a real model. With one agent, that cannot be a typo for another.
    if default and len(registry.agents) == 1 and param == "model":
        return default
    if name:
        raise callers.unknown_agent(param)
    continues = (
        request.conversation or request.previous_response_id or any(map(pause_answered_by, request.input))
    )
    if continues and (earlier := await db.read(_agent_so_far, identity, request)):
        if earlier not in registry.agents:
            raise placement.agent_gone(earlier)
        return registry.agents[earlier]
    if default:
        return default
    message = "'model' must name an agent, since there is no default one. GET /v1/models lists them."
    raise ApiError(400, "missing_required_parameter", message, param="model")


def _agent_so_far(identity: Identity, request: ResponseRequest) -> str | None:
    """The agent of the conversation, chain or pause that the request continues."""
    if (user := callers.existing(identity)) is None:
        return None
    owner = user.as_owner()
    if request.conversation:
        found = sessions.conversations(owner, request.conversation, None)
        default = registry.default_agent()
        if not found or (default and default.name in [session.agent for session in found]):
            return None
        if len(found) > 1:
            raise admission.ambiguous(found, "model")
        return found[0].agent
    if previous := request.previous_response_id:
        parent = turns.by_response_id(owner, previous) if RESPONSE_ID.fullmatch(previous) else None
        return parent.session.agent if parent else None
    answered = approvals.by_ids(owner, [id_ for item in request.input if (id_ := pause_answered_by(item))])
    return next((row.session.agent for row in reversed(answered.values())), None)
