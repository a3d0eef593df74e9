"""What the API's views share: async dispatch, and reading bodies and queries."""

import re
from typing import Any

from django.http import HttpRequest
from rest_framework.views import APIView

from agenthost.api.rendering import body_too_large, error_response
from agenthost.protocol.errors import ApiError, invalid
from agenthost.protocol.fields import Fields
from agenthost.protocol.wire import parse_body
from agenthost.runtime.paging import Page
from sessions_app.conf import conf

_INTEGER = re.compile(r"-?[0-9]{1,18}")


class AsyncView(APIView):
    """A DRF view with async handlers.

    DRF's own dispatch is sync, and would hold a thread while it authenticates and negotiates. The
    middleware has done the first, and no client of this protocol sends an Accept header that is true.
    """

    authentication_classes = ()
    permission_classes = ()

    async def dispatch(self, request: HttpRequest, **kwargs: Any) -> Any:  # type: ignore[override]
        allowed = [method for method in ("get", "post", "put", "patch", "delete") if hasattr(self, method)]
        if (method := (request.method or "").lower()) in allowed:
            return await getattr(self, method)(request, **kwargs)
        response = error_response(
            ApiError(405, "method_not_allowed", "This route does not take that method.")
        )
        response["allow"] = ", ".join([*allowed, "options"]).upper()
        return response


def body_of(request: HttpRequest) -> Fields:
    # Not `request.body`, whose limit is a setting of the whole project.
    body = request.read(conf().max_body_bytes + 1)
    if len(body) > conf().max_body_bytes:
        raise body_too_large()
    return Fields(parse_body(body))


def query_text(request: HttpRequest, name: str) -> str | None:
    value = request.GET.get(name)
    if value and not value.isprintable():
        raise invalid(name, "holds a control character")
    return value or None


def query_integer(request: HttpRequest, name: str, default: int, least: int, most: int) -> int:
    value = request.GET.get(name) or str(default)
    if not _INTEGER.fullmatch(value) or not least <= int(value) <= most:
        raise invalid(name, f"must be an integer from {least} to {most}")
    return int(value)


def query_choice(request: HttpRequest, name: str, *choices: str) -> str:
    """One of `choices`, of which the first is the default."""
    value = (request.GET.get(name) or choices[0]).lower()
    if value not in choices:
        raise invalid(name, f"must be one of {', '.join(choices)}")
    return value


def page_of(request: HttpRequest) -> Page:
    return Page(
        limit=query_integer(request, "limit", 20, 1, 100),
        ascending=query_choice(request, "order", "desc", "asc") == "asc",
        after=query_text(request, "after"),
    )
