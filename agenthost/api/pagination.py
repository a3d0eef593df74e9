"""Lists in the protocol's envelope."""

from collections.abc import Callable
from typing import Any

from rest_framework.pagination import BasePagination
from rest_framework.request import Request
from rest_framework.response import Response

from agenthost.api.queries import PageQuery, Query
from agenthost.protocol.response import list_object
from agenthost.resources.paging import Listed, Page


class ListPagination(BasePagination):
    query_class: type[Query]
    has_more = False

    def get_paginated_response(self, data: Any) -> Response:
        return Response(list_object(data, has_more=self.has_more))

    def get_paginated_response_schema(self, schema: Any) -> dict[str, Any]:
        cursor = {"type": ["string", "integer", "null"]}
        properties = {"object": {"const": "list"}, "data": schema, "first_id": cursor, "last_id": cursor}
        properties["has_more"] = {"type": "boolean"}
        return {"type": "object", "required": list(properties), "properties": properties}


class StorePagination(ListPagination):
    """Takes a function that reads a page, since a history is no queryset."""

    query_class: type[Query] = PageQuery

    def paginate_queryset(  # type: ignore[override]
        self, read: Callable[[Page], Listed], request: Request, view: Any = None
    ) -> list[Any]:
        query = self.query_class.of(request)
        rows, self.has_more = read(
            Page(limit=query["limit"], ascending=query["order"] == "asc", after=query.get("after"))
        )
        return rows


class WholeList(BasePagination):
    """The envelope of a list that has only one page."""

    def paginate_queryset(self, queryset: Any, request: Request, view: Any = None) -> list[Any]:
        return list(queryset)

    def get_paginated_response(self, data: Any) -> Response:
        return Response({"object": "list", "data": data})

    def get_paginated_response_schema(self, schema: Any) -> dict[str, Any]:
        return {"type": "object", "properties": {"object": {"const": "list"}, "data": schema}}
