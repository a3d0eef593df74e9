from django.urls import path, re_path

from agenthost.ops import tenants, users
from agenthost.ops.calls import Handler, route

ROUTES: dict[str, dict[str, Handler]] = {
    "users": {"GET": users.list_all},
    "users/<user_id>": {"GET": users.retrieve, "DELETE": users.erase},
    "users/<user_id>/export": {"GET": users.export},
    "users/<user_id>/hold": {"PUT": users.set_hold, "DELETE": users.set_hold},
    "users/<user_id>/suspension": {"PUT": users.set_suspension, "DELETE": users.set_suspension},
    "users/<user_id>/sessions": {"GET": users.list_sessions},
    "users/<user_id>/sessions/<int:session_id>": {"DELETE": users.erase_session},
    "erasures/<erasure_id>": {"GET": tenants.retrieve_erasure},
    "tenant": {"DELETE": tenants.erase},
    "policy": {"GET": tenants.retrieve_policy, "PATCH": tenants.change_policy},
    "agents/<agent>/suspension": {
        "PUT": tenants.set_agent_suspension,
        "DELETE": tenants.set_agent_suspension,
    },
    "audit": {"GET": tenants.list_audit},
    "audit/export": {"GET": tenants.export_audit},
    "audit/verify": {"GET": tenants.verify_audit},
}

urlpatterns = [
    *(path(f"ops/v1/{pattern}", route(**handlers)) for pattern, handlers in ROUTES.items()),
    re_path("^ops/", route()),
]
