"""How an operator's action is refused, and the checks that all actions share."""

from agenthost.agents import registry
from agenthost.protocol.errors import ApiError
from sessions_app.models import EndUser
from sessions_app.scopes import Owner
from sessions_app.stores import owners

MAX_REASON = 1000
AGENT_NAME_RULE = "up to 64 letters, digits, dots, dashes and underscores, starting with a letter or digit"


class Refused(ApiError):
    """An action was not taken. The message is meant for the operator."""


def checked_reason(reason: str, *, required: bool = True) -> str:
    reason = reason.strip()
    if required and not reason:
        raise Refused(400, "missing_reason", "Give a reason, for the audit log.", param="reason")
    if len(reason) > MAX_REASON:
        raise Refused(400, "invalid_value", f"A reason has at most {MAX_REASON} characters.", param="reason")
    return reason


def checked_agent(name: str, param: str = "agent") -> str:
    if not registry.NAME.fullmatch(name):
        raise Refused(400, "invalid_value", f"An agent's name has {AGENT_NAME_RULE}.", param=param)
    return name


def locked_user(owner: Owner) -> EndUser:
    """The owner's row, locked. They may have been erased since the operator looked them up."""
    user = owners.lock(owner)
    if user is None:
        raise unknown_user()
    return user


def unknown_user() -> Refused:
    return Refused(404, "not_found", "Nothing is held on this user. Check the user id and the tenant.")
