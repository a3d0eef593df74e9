from django.http import HttpRequest, HttpResponse
from django.urls import include, path, re_path

from agenthost.api.errors import unknown_route
from agenthost.api.routing import Router, enveloped
from agenthost.ops import actions, answers, approvals, audit, tenants, usage, users, webhooks

router = Router(
    enveloped,
    {
        "users": users.UserViewSet,
        "users/<str:user_id>/sessions": users.SessionViewSet,
        "erasures": tenants.ErasureViewSet,
        "": tenants.TenantViewSet,
        "agents": tenants.TenantAgentViewSet,
        "actions": actions.ActionViewSet,
        "feedback": answers.RatedTurnViewSet,
        "tool_failures": answers.ToolFailureViewSet,
        "approvals": approvals.ApprovalViewSet,
        "usage": usage.UsageViewSet,
        "prices": usage.PriceViewSet,
        "webhooks": webhooks.WebhookViewSet,
        "deliveries": webhooks.DeliveryViewSet,
        "audit": audit.AuditViewSet,
    },
)


async def _unknown(request: HttpRequest) -> HttpResponse:
    raise unknown_route()


urlpatterns = [path("ops/v1/", include(router.urls)), re_path("^ops/", enveloped(_unknown))]
