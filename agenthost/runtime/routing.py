"""Which agent a request is for."""

from agenthost.agents import registry
from agenthost.agents.turn import Identity
from agenthost.protocol.errors import ApiError
from agenthost.protocol.ids import RESPONSE_ID
from agenthost.protocol.items import pause_answered_by
from agenthost.protocol.request import ResponseRequest
from agenthost.runtime import access, admission, callers
from sessions_app import db
from sessions_app.scopes import Owner
from sessions_app.stores import approvals, renames, sessions, turns


async def choose_agent(identity: Identity, request: ResponseRequest) -> registry.Agent:
    """Its newest version, if its `allow` accepts the caller. Admission checks the tenant's policy."""
    param, name = _named_by(request)
    default = registry.default_agent()
    # Many clients insist on the name of a real model. With one agent, that cannot be a typo for another.
    only = default if len(registry.agents) == 1 and param == "model" else None
    if name or only:
        agent = registry.agents.get(name or "", only)
    elif _continues(request) and (earlier := await db.read(_agent_so_far, identity, request)):
        if earlier not in registry.agents or not await access.may_use(identity, registry.agents[earlier]):
            raise callers.agent_gone(earlier)
        return registry.agents[earlier]
    elif (agent := default) is None:
        message = "'model' must name an agent, since there is no default one. GET /v1/models lists them."
        raise ApiError(400, "missing_required_parameter", message, param="model")
    if agent is None or not await access.may_use(identity, agent):
        raise callers.unknown_agent(param)
    return agent


async def check_policy(identity: Identity, agent: registry.Agent, request: ResponseRequest) -> None:
    """Call it before any other refusal, which would show that an agent that the policy hides exists."""
    if not (await access.tenant_of(identity)).allows(agent.name):
        raise callers.unknown_agent(_named_by(request)[0])


def _named_by(request: ResponseRequest) -> tuple[str, str | None]:
    return next(iter(request.agent_names.items()), ("model", None))


def _continues(request: ResponseRequest) -> bool:
    return bool(
        request.conversation or request.previous_response_id or any(map(pause_answered_by, request.input))
    )


def _agent_so_far(identity: Identity, request: ResponseRequest) -> str | None:
    """The agent of the conversation, chain or pause that the request continues."""
    if (user := callers.existing(identity)) is None:
        return None
    name, moving = _stored_name(user.as_owner(), request), renames.unfinished(user.tenant)
    name = moving.new if moving and moving.old == name else name
    if name and not user.tenant.allows(name):
        raise callers.agent_gone(name)
    return name


def _stored_name(owner: Owner, request: ResponseRequest) -> str | None:
    if request.conversation:
        found = sessions.conversations(owner, request.conversation, None)
        default = registry.default_agent()
        if not found:
            return None
        if default and default.name in [session.agent for session in found]:
            return default.name
        if len(found) > 1:
            raise admission.ambiguous(found, "model")
        return found[0].agent
    if previous := request.previous_response_id:
        parent = turns.by_response_id(owner, previous) if RESPONSE_ID.fullmatch(previous) else None
        return parent.session.agent if parent else None
    answered = approvals.by_ids(owner, [id_ for item in request.input if (id_ := pause_answered_by(item))])
    return next((row.session.agent for row in reversed(answered.values())), None)
