"""What the viewsets of both APIs share. Each policy is set here, since a project's own may differ."""

from collections.abc import Callable
from functools import partial
from typing import Any, ParamSpec, TypeVar

from asgiref.sync import async_to_sync
from django.contrib.auth.models import AnonymousUser
from django.http import HttpRequest
from rest_framework.authentication import BaseAuthentication
from rest_framework.negotiation import BaseContentNegotiation
from rest_framework.parsers import BaseParser
from rest_framework.permissions import BasePermission
from rest_framework.renderers import JSONRenderer
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.viewsets import GenericViewSet

from agenthost.agents.turn import Identity
from agenthost.api import bodies, errors
from agenthost.api.pagination import StorePagination
from agenthost.api.schema import Schema
from agenthost.protocol.wire import encode, parse_body
from sessions_app import db
from sessions_app.conf import conf

Params = ParamSpec("Params")
Result = TypeVar("Result")


def read(work: Callable[Params, Result], *args: Params.args, **kwargs: Params.kwargs) -> Result:
    """On the database's shared threads, where users take turns, so that a request holds no connection."""
    return async_to_sync(db.read)(partial(work, *args, **kwargs))


def write(work: Callable[Params, Result], *args: Params.args, **kwargs: Params.kwargs) -> Result:
    return async_to_sync(db.write)(partial(work, *args, **kwargs))


class Parser(BaseParser):
    """No JSONParser, to which DRF applies the project's limit on bodies in place of ours."""

    media_type = "application/json"

    def parse(self, stream: Any, *_: Any) -> dict[str, Any]:
        return parse_body(bodies.buffered(stream), conf().max_body_values)


class Renderer(JSONRenderer):
    def render(self, data: Any, *_: Any) -> bytes:
        return encode(data)


class AlwaysJson(BaseContentNegotiation):
    """No client of this protocol sends an Accept header that is true, and `curl -d` claims to send a form."""

    def select_parser(self, request: Request, parsers: Any) -> Any:
        return parsers[0]

    def select_renderer(self, request: Request, renderers: Any, format_suffix: Any = None) -> Any:
        return renderers[0], renderers[0].media_type


class BaseViewSet(GenericViewSet[Any]):
    parser_classes = [Parser]
    renderer_classes = [Renderer]
    content_negotiation_class = AlwaysJson
    throttle_classes = filter_backends = ()
    versioning_class = metadata_class = None
    http_method_names = ["get", "post", "put", "patch", "delete"]
    schema = Schema()
    lookup_value_converter = "str"
    # For the description.
    tag: str
    security: list[dict[str, list[str]]]

    def get_exception_handler(self) -> Any:
        return errors.exception_handler

    def initialize_request(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Request:
        if "transfer-encoding" in request.headers:  # DRF takes a body of no stated length for none.
            request.META.setdefault("CONTENT_LENGTH", conf().max_body_bytes)
        return super().initialize_request(request, *args, **kwargs)

    def finalize_response(self, request: Request, response: Any, *args: Any, **kwargs: Any) -> Response:
        response["cache-control"] = "no-store"
        return super().finalize_response(request, response, *args, **kwargs)

    def answer(self, instance: Any) -> Response:
        return Response(self.get_serializer(instance).data)

    def page(self, rows: Any) -> Response:
        return self.get_paginated_response(self.get_serializer(self.paginate_queryset(rows), many=True).data)


class EndUserAuthentication(BaseAuthentication):
    """Takes what IdentityMiddleware has found. An end user is no account of Django's."""

    def authenticate(self, request: Request) -> tuple[AnonymousUser, Identity] | None:
        return (
            (AnonymousUser(), identity)
            if (identity := getattr(request, "agenthost_identity", None))
            else None
        )


class IsEndUser(BasePermission):
    def has_permission(self, request: Request, view: Any) -> bool:
        return isinstance(request.auth, Identity)


class EndUserViewSet(BaseViewSet):
    authentication_classes = [EndUserAuthentication]
    permission_classes = [IsEndUser]
    pagination_class: Any = StorePagination
    http_method_names = [*BaseViewSet.http_method_names, "options"]
    # Local mode and a trusted gateway need no credential, and a token names its own user.
    security = [{"ApiKey": [], "UserId": []}, {"ApiKey": []}, {"UserId": []}, {}]

    @property
    def identity(self) -> Identity:
        assert isinstance(self.request.auth, Identity)
        return self.request.auth
