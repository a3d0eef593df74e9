"""What the API's views share: async dispatch, and reading bodies and queries."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

from django.http import HttpRequest
from rest_framework.views import APIView

from agenthost.api.bodies import too_large
from agenthost.api.rendering import error_response
from agenthost.protocol.errors import ApiError, invalid
from agenthost.protocol.fields import Fields
from agenthost.protocol.wire import parse_body
from agenthost.resources.paging import Page
from agenthost.runtime import threads
from sessions_app.conf import conf

Result = TypeVar("Result")
INLINE_BYTES = 32 * 2**10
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


async def parsed_body(request: HttpRequest, parse: Callable[[Fields], Result]) -> Result:
    """A large one is parsed on a thread, so that other users' streams go on."""
    read = getattr(request, "read_body", None)
    body = await read() if read else _buffered(request)

    def parse_all() -> Result:
        return parse(Fields(parse_body(body, conf().max_body_values)))

    return await threads.for_host(parse_all) if len(body) > INLINE_BYTES else parse_all()


def body_of(request: HttpRequest) -> Fields:
    """For a view that has a thread of its own."""
    return Fields(parse_body(_buffered(request), conf().max_body_values))


def _buffered(request: HttpRequest) -> bytes:
    """The body that Django's own handler has read. The limit of `request.body` is the whole project's."""
    body = request.read(conf().max_body_bytes + 1)
    if len(body) > conf().max_body_bytes:
        raise too_large(conf().max_body_bytes)
    return body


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
