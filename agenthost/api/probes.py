"""/liveness, /readiness and /metrics. They need no user, and answer under any host name."""

import hmac

from django.http import HttpRequest, HttpResponse
from prometheus_client import CONTENT_TYPE_LATEST

from agenthost.api import headers, local_mode
from agenthost.api.rendering import json_response
from agenthost.health import metrics as exposition
from agenthost.health.readiness import Check, run_checks
from agenthost.protocol.errors import ApiError
from agenthost.runtime.supervisor import supervisor
from sessions_app.conf import conf


async def liveness(request: HttpRequest) -> HttpResponse:
    return json_response({"status": "alive"})


async def readiness(request: HttpRequest) -> HttpResponse:
    draining = Check("draining", ["This instance is shutting down."] if supervisor().draining else [])
    checks = await run_checks(draining)
    ready = not any(check.problems for check in checks)
    by_name = {
        check.name: {"ok": not check.problems, "details": check.problems + check.notes} for check in checks
    }
    return json_response(
        {"status": "ready" if ready else "not_ready", "checks": by_name}, 200 if ready else 503
    )


async def metrics(request: HttpRequest) -> HttpResponse:
    local_mode.check(request)
    token, sent = conf().metrics_token, headers.bearer_token(request)
    if (token or conf().hosted) and not (token and hmac.compare_digest(token.encode(), sent.encode())):
        raise ApiError(401, "invalid_metrics_token", "Send AGENTHOST_METRICS_TOKEN as the bearer token.")
    return HttpResponse(await exposition.render(), content_type=CONTENT_TYPE_LATEST)
