"""The routes of /ops/v1/ that concern the key's whole tenant."""

from typing import Any, cast

from drf_spectacular.utils import OpenApiParameter
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from agenthost import tasks
from agenthost.api.schema import operation
from agenthost.governance import erasure, policy, renaming
from agenthost.models import Erasure
from agenthost.ops import serializers
from agenthost.ops.serializers import ERASED, NEEDS_REASON, ReasonQuery, SuspensionSerializer
from agenthost.ops.viewsets import OperatorViewSet
from agenthost.protocol.errors import invalid, not_found

_CONFIRM = OpenApiParameter("confirm", str, required=True, description="The tenant's name.")


class TenantViewSet(OperatorViewSet):
    tag, serializer_class = "Operator: tenant", serializers.PolicySerializer

    @operation("eraseTenant", [_CONFIRM, NEEDS_REASON], responses=ERASED)
    @action(["delete"], detail=False, url_path="tenant")
    def erase(self, request: Request) -> Response:
        """Erase the tenant.

        With all of its users and keys, this one included.
        """
        if request.query_params.get("confirm") != self.tenant.name:
            raise invalid("confirm", "must be the name of this key's tenant")
        return self.receipt(erasure.erase_tenant(self.tenant, **self.audited, later=tasks.erase_later))

    @operation("getPolicy")
    @action(["get"], detail=False, url_path="policy")
    def get_policy(self, request: Request) -> Response:
        """Retrieve the policy."""
        return self.answer(self.tenant)

    @operation("changePolicy", [ReasonQuery])
    @get_policy.mapping.patch
    def change_policy(self, request: Request) -> Response:
        """Change the policy, or suspend the tenant.

        A key that is left out stays as it is. `null` lifts a limit.
        """
        # Governance checks the values. A serializer would pass over a misspelt key.
        values = cast(dict[str, Any], request.data)
        policy.refuse_mistyped_agents(self.tenant, values)
        changes = policy.change(self.tenant, values, **self.audited)
        return self.answer(policy.describe(self.tenant) | {name: new for name, (_, new) in changes.items()})


class TenantAgentViewSet(OperatorViewSet):
    tag, lookup_field = "Operator: tenant", "agent"
    serializer_class = SuspensionSerializer

    @operation("suspendAgent", [ReasonQuery], None)
    @action(["put"], detail=True)
    def suspension(self, request: Request, agent: str) -> Response:
        """Suspend an agent."""
        changed = policy.suspend_agent(self.tenant, agent, True, **self.audited)
        return self.answer({"suspended": True, "changed": changed})

    @operation("unsuspendAgent", [ReasonQuery], responses={200: SuspensionSerializer})
    @suspension.mapping.delete
    def unsuspend(self, request: Request, agent: str) -> Response:
        """End an agent's suspension."""
        changed = policy.suspend_agent(self.tenant, agent, False, **self.audited)
        return self.answer({"suspended": False, "changed": changed})

    @operation("renameAgent", [serializers.NEW_NAME, serializers.RenameQuery], None, serializers.RENAMED)
    @action(["post"], detail=True, serializer_class=serializers.RenameSerializer)
    def rename(self, request: Request, agent: str) -> Response:
        """Rename an agent in this tenant.

        Its sessions, memory and pauses go on under the new name.
        """
        options = self.audited | serializers.RenameQuery.of(request)
        new = request.query_params.get("to", "")
        [done] = renaming.rename(agent, new, tenant=self.tenant, later=tasks.rename_later, **options)
        answer = {
            "status": "completed" if done.finished else "pending",
            "moved": done.moved,
            "left": done.left,
        }
        return Response(self.get_serializer(answer).data, 200 if done.finished else 202)


class ErasureViewSet(OperatorViewSet):
    tag, lookup_field = "Operator: users", "erasure_id"
    serializer_class = serializers.ErasureSerializer

    @operation("getErasure")
    def retrieve(self, request: Request, erasure_id: str) -> Response:
        """Retrieve the receipt of an erasure."""
        own = Erasure.objects.filter(tenant=self.tenant.name, requested_at__gte=self.tenant.created_at)
        if not (found := erasure_id.isprintable() and own.filter(public_id=erasure_id).first()):
            raise not_found("erasure")
        return self.answer(found)
