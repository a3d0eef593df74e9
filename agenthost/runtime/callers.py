"""From an identity to the rows that it may touch."""

from agenthost.agents import registry
from agenthost.agents.turn import Identity
from agenthost.protocol.errors import ApiError
from sessions_app.models import EndUser, Tenant
from sessions_app.scopes import Owner, enter
from sessions_app.stores import kept_suspensions, owners, renames


def key_of(caller: Identity | Owner) -> tuple[str, str]:
    """What a process tells its users apart by, to give each a fair share."""
    return caller.tenant, caller.user_id or ""


def existing(identity: Identity, *, lock: bool = False) -> EndUser | None:
    """The caller's row, or None if nothing is held on them."""
    user = owners.find(identity.tenant, identity.user_id or "", lock=lock)
    if user is None:
        if tenant := Tenant.objects.filter(name=identity.tenant).first():
            _check_tenant(tenant)
        if kept_suspensions.of(identity.tenant, identity.user_id or "").exists():
            raise _user_suspended()
        return None
    return None if _checked(user).erasing else user


def locked(identity: Identity) -> EndUser:
    """The caller's row, made if they are new, and locked for a write."""
    return _writable(owners.find_or_create(identity.tenant, identity.user_id or ""))


def locked_again(owner: Owner) -> EndUser:
    """As `locked`, for a later transaction of the same request, which must not bring an erased user back."""
    enter(owner)
    return _writable(owners.lock(owner))


def locked_for(identity: Identity, agent: str) -> EndUser:
    """As `locked`, if the caller may add to this agent's sessions."""
    user = locked(identity)
    if not user.tenant.allows(agent):
        raise unknown_agent("model")
    if agent in user.tenant.suspended_agents:
        raise ApiError(403, "agent_suspended", "This agent is suspended.", param="model")
    if user.tenant.renames:
        _follow_renames(user, agent)
    return user


def unknown_agent(param: str) -> ApiError:
    """Also for an agent that the caller may not use, so that they cannot learn that it exists."""
    return ApiError(404, "model_not_found", "No agent has that name. GET /v1/models lists them.", param=param)


def agent_gone(agent: str) -> ApiError:
    message = f"This session belongs to the agent {agent!r}, which is not served here."
    return ApiError(404, "model_not_found", message, param="model")


def agent_renamed(old: str, new: str) -> ApiError:
    return ApiError(404, "model_not_found", f"The agent {old!r} is now called {new!r}.", param="model")


def is_shut_out(user: EndUser, agent: str) -> bool:
    tenant = user.tenant
    return (
        user.suspended
        or user.erasing
        or tenant.suspended
        or tenant.erasing
        or agent in tenant.suspended_agents
        or not tenant.allows(agent)
    )


def _follow_renames(user: EndUser, agent: str) -> None:
    """Under neither name may a turn run without the user's sessions and memory."""
    moving, successor = renames.unfinished(user.tenant), renames.successor(user.tenant, agent)
    # Code that has both names has given the old one to another agent.
    if successor and (successor not in registry.agents or (moving and moving.old == agent)):
        raise agent_renamed(agent, successor)
    if moving and moving.new == agent and not renames.move(user.as_owner(), moving.old, agent).is_done:
        message = "This user's data is being moved to the agent's new name."
        raise ApiError(409, "rename_in_progress", message, retry_after=1)


def _writable(user: EndUser | None) -> EndUser:
    if user is None or _checked(user).erasing:
        raise ApiError(409, "erasure_in_progress", "This user's data is being erased.", retry_after=5)
    return user


def _checked(user: EndUser) -> EndUser:
    _check_tenant(user.tenant)
    if user.suspended:
        raise _user_suspended()
    return user


def _user_suspended() -> ApiError:
    return ApiError(403, "user_suspended", "This user is suspended.")


def _check_tenant(tenant: Tenant) -> None:
    if tenant.suspended or tenant.erasing:
        raise ApiError(403, "tenant_suspended", "This tenant is suspended.")
