"""What becomes of a request with `store: false`, under its tenant's policy and under a legal hold."""

from dataclasses import replace

from agenthost.protocol.errors import ApiError
from agenthost.protocol.request import ResponseRequest
from sessions_app.models import EndUser, Tenant


def under_policy(user: EndUser, request: ResponseRequest) -> ResponseRequest:
    if request.store or user.tenant.unstored == Tenant.Unstored.HONOUR:
        return request
    if user.tenant.unstored == Tenant.Unstored.REFUSE:
        message = "This tenant stores every turn. Send store=true, or leave it out."
        raise ApiError(400, "store_required", message, param="store")
    return replace(request, store=True)
