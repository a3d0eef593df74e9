"""Finding an end user by the id that an operator gives."""

from agenthost.governance.errors import unknown_user
from agenthost.protocol.wire import well_formed
from sessions_app.models import EndUser, Tenant
from sessions_app.scopes import across_users


def find(tenant: Tenant, user_id: str) -> EndUser:
    """The user's row, or a refusal. The anonymous user's id is empty."""
    # No stored id is like this, and a database would raise at the question.
    if "\0" in user_id or well_formed(user_id) != user_id:
        raise unknown_user()
    with across_users():
        user = EndUser.objects.named(tenant.name, user_id).select_related("tenant").first()
    if user is None:
        raise unknown_user()
    return user
