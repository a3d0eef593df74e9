"""How drf-spectacular describes our views, whatever a project's own settings for DRF are."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from drf_spectacular.openapi import AutoSchema
from drf_spectacular.utils import OpenApiResponse, extend_schema, inline_serializer
from rest_framework import serializers

Method = TypeVar("Method")
_ERROR = OpenApiResponse(
    inline_serializer(
        "Refusal",
        {
            "error": inline_serializer(
                "Error",
                {
                    name: serializers.CharField(allow_null=name == "param")
                    for name in ("message", "type", "param", "code")
                },
            )
        },
    ),
    "A refusal. `code` names the cause. A 429 or 503 comes with `Retry-After`.",
)


class Schema(AutoSchema):
    """An operation's summary and description are its docstring. A view declares its `tag` and `security`."""

    view: Any

    def get_summary(self) -> str:
        return self._docstring()[0].removesuffix(".")

    def get_description(self) -> str:  # type: ignore[override]
        return self._docstring()[2]

    def get_tags(self) -> list[str]:
        return [self.view.tag]

    def get_auth(self) -> Any:
        return self.view.security

    def get_override_parameters(self) -> list[Any]:
        query = getattr(self.view.paginator, "query_class", None)
        return [query] if query and self.method == "GET" and self._is_list_view() else []

    def _get_response_bodies(self, direction: Any = "response") -> Any:
        bodies = super()._get_response_bodies(direction)
        return bodies | {"default": self._get_response_for_code(_ERROR, "default")}  # type: ignore[no-untyped-call]

    def _docstring(self) -> tuple[str, str, str]:
        return (inspect.getdoc(getattr(self.view, self.view.action)) or "").partition("\n\n")


def operation(*args: Any, **options: Any) -> Callable[[Method], Method]:
    """`extend_schema`, built on our Schema and not on the project's DEFAULT_SCHEMA_CLASS."""

    def describe(method: Any) -> Any:
        method.schema = Schema
        return extend_schema(*args, **options)(method)

    return describe
