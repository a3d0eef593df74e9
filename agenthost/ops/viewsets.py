"""What the operator API's viewsets share: its key, and pages."""

from typing import Any

from asgiref.sync import async_to_sync
from django.contrib.auth.models import AnonymousUser
from rest_framework.authentication import BaseAuthentication
from rest_framework.exceptions import AuthenticationFailed
from rest_framework.permissions import BasePermission
from rest_framework.request import Request
from rest_framework.response import Response

from agenthost.api import headers, key_use
from agenthost.api.pagination import ListPagination
from agenthost.api.queries import Query
from agenthost.api.viewsets import BaseViewSet
from agenthost.governance import users
from agenthost.models import Erasure
from agenthost.ops.serializers import (
    AfterIdQuery,
    AfterPublicIdQuery,
    AfterUserQuery,
    ErasureSerializer,
    ReasonQuery,
)
from agenthost.protocol.errors import ApiError
from agenthost.runtime import gate, refusals
from sessions_app.models import ApiKey, Tenant
from sessions_app.scopes import Owner, across_users
from sessions_app.stores import keys


class OperatorKeyAuthentication(BaseAuthentication):
    """Local mode needs a key too, since these routes can erase."""

    def authenticate(self, request: Request) -> tuple[AnonymousUser, ApiKey]:
        if key := keys.find(token := headers.bearer_token(request), operator=True):
            key_use.note(token)
            return AnonymousUser(), key
        async_to_sync(refusals.record)("invalid_operator_key")
        message = (
            "Send an operator key that is neither revoked nor expired, as `Authorization: Bearer ahk_...`. "
            "`keys create --operator` makes one."
        )
        raise AuthenticationFailed(message, "invalid_operator_key")

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"


class HasOperatorKey(BasePermission):
    def has_permission(self, request: Request, view: Any) -> bool:
        return isinstance(request.auth, ApiKey) and request.auth.operator


class IdPagination(ListPagination):
    """In the order of one unique column. A row that has been erased still works as a cursor."""

    column = "id"
    query_class: type[Query] = AfterIdQuery

    def paginate_queryset(self, queryset: Any, request: Request, view: Any = None) -> list[Any]:
        query = self.query_class.of(request)
        with across_users():
            rows = list(self.following(queryset, query["after"])[: query["limit"] + 1])
        self.has_more = len(rows) > query["limit"]
        return rows[: query["limit"]]

    def following(self, queryset: Any, after: Any) -> Any:
        return queryset.filter(**{f"{self.column}__gt": after}).order_by(self.column)


class NewestFirstPagination(IdPagination):
    def following(self, queryset: Any, after: Any) -> Any:
        return (queryset.filter(id__lt=after) if after else queryset).order_by("-id")


class PublicIdPagination(IdPagination):
    """For a list whose cursor is a public id, which is looked up among all of the tenant's rows."""

    query_class = AfterPublicIdQuery

    def paginate_queryset(self, queryset: Any, request: Request, view: Any = None) -> list[Any]:
        self.tenant = view.tenant
        return super().paginate_queryset(queryset, request, view)

    def following(self, queryset: Any, after: Any) -> Any:
        return self.after_id(queryset, after) if after else queryset

    def after_id(self, queryset: Any, public_id: str) -> Any:
        raise NotImplementedError


class UserPagination(IdPagination):
    column, query_class = "user_id", AfterUserQuery


class OperatorViewSet(BaseViewSet):
    authentication_classes = [OperatorKeyAuthentication]
    permission_classes = [HasOperatorKey]
    pagination_class: Any = IdPagination
    security = [{"OperatorKey": []}]
    needs_reconciled = True

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        if self.needs_reconciled:
            gate.require()
        super().initial(request, *args, **kwargs)
        # Decoded, the user id `a%2Fhold` would turn the erasure of one user into an action on another.
        if b"%2f" in getattr(request, "scope", {}).get("raw_path", b"").lower():
            raise ApiError(404, "not_found", "No id holds a slash.")

    @property
    def key(self) -> ApiKey:
        assert isinstance(self.request.auth, ApiKey)
        return self.request.auth

    @property
    def tenant(self) -> Tenant:
        return self.key.tenant

    @property
    def owner(self) -> Owner:
        return users.find(self.tenant, self.kwargs["user_id"]).as_owner()

    @property
    def audited(self) -> dict[str, Any]:
        """The actor and reason for the audit entry."""
        return {"actor": f"key:{self.key.prefix}", **ReasonQuery.of(self.request)}

    def receipt(self, erasure: Erasure) -> Response:
        return Response(ErasureSerializer(erasure).data, 200 if erasure.finished_at else 202)
