"""The route /ops/v1/actions."""

from rest_framework.request import Request
from rest_framework.response import Response

from agenthost.api.schema import operation
from agenthost.governance import actions, users
from agenthost.ops.serializers import ActionSerializer, UserQuery
from agenthost.ops.viewsets import NewestFirstPagination, OperatorViewSet


class ActionViewSet(OperatorViewSet):
    tag, serializer_class, pagination_class = "Operator: audit", ActionSerializer, NewestFirstPagination

    @operation("listActions", [UserQuery])
    def list(self, request: Request) -> Response:
        """List the tools that agents have run, newest first."""
        if "user" in (query := UserQuery.of(request)):
            return self.page(actions.recorded(end_user=users.find(self.tenant, query["user"])))
        return self.page(actions.recorded(tenant=self.tenant))
