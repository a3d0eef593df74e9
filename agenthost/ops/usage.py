"""The routes /ops/v1/usage and /ops/v1/prices."""

from itertools import chain
from typing import Any, cast

from django.http.response import HttpResponseBase
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema_field
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from agenthost.api.pagination import WholeList
from agenthost.api.queries import Choice
from agenthost.api.schema import operation
from agenthost.governance import downloads, prices, usage, usage_files, users
from agenthost.ops.serializers import ReasonQuery, UserQuery
from agenthost.ops.viewsets import OperatorViewSet
from agenthost.protocol.errors import invalid

_TAG = "Operator: usage"


def _day(name: str, description: str) -> OpenApiParameter:
    """Governance checks it, for commands and the admin too."""
    return OpenApiParameter(name, OpenApiTypes.DATE, description=description)


@extend_schema_field({"type": "string", "pattern": f"^{prices.AMOUNT.pattern}$", "examples": ["2.50"]})
class Amount(serializers.CharField):
    pass


class UsageQuery(UserQuery):
    by = Choice(*usage.GROUPINGS)
    format = Choice("json", "csv")


class UsageSerializer(serializers.Serializer[Any]):
    """It has `user` and `kind`, or `agent`, or `day`."""

    user = serializers.CharField(required=False, allow_null=True)
    kind = serializers.ChoiceField(
        usage.KINDS,
        required=False,
        help_text="`unattributed` is that of erased users, past retention, or from before an upgrade.",
    )
    agent = serializers.CharField(required=False)
    day = serializers.DateField(required=False)
    turns = serializers.IntegerField()
    failures = serializers.IntegerField()
    input_tokens = serializers.IntegerField()
    output_tokens = serializers.IntegerField()
    cost = serializers.CharField(
        allow_null=True, help_text="An exact decimal. `null` if nothing had a price."
    )
    unpriced_tokens = serializers.IntegerField(help_text="Those that `cost` leaves out.")


class NewPriceSerializer(serializers.Serializer[Any]):
    input = Amount(help_text="For a million input tokens.")
    output = Amount(help_text="For a million output tokens.")
    since = serializers.DateField(required=False, help_text="Its first UTC day. Today, if left out.")


class PriceSerializer(NewPriceSerializer):
    agent = serializers.CharField()

    def to_representation(self, instance: Any) -> dict[str, Any]:
        return prices.describe(instance)  # The command prints the same.


class UsageViewSet(OperatorViewSet):
    tag, serializer_class, pagination_class = _TAG, UsageSerializer, WholeList

    @operation(
        "getUsage",
        [UsageQuery, _day("from", "The first UTC day."), _day("to", "The last UTC day, which is included.")],
        responses={200: UsageSerializer, (200, "text/csv"): bytes},
    )
    def list(self, request: Request) -> HttpResponseBase:
        """Report turns, tokens and cost.

        Each grouping adds up to the same totals. The list is whole, and from one moment.
        """
        query = UsageQuery.of(request)
        which: dict[str, Any] = {"first": request.GET.get("from"), "last": request.GET.get("to")}
        if "user" in query:
            which["user"] = users.find(self.tenant, query["user"])
        if query["format"] == "csv":
            return usage_files.csv_download(request._request, self.tenant, query["by"], **which)
        rows = usage_files.export(self.tenant, query["by"], "json", **which)
        chunks = chain([b'{"object":"list","data":'], rows, [b"}"])
        return downloads.streamed(request._request, chunks, "application/json")


class PriceViewSet(OperatorViewSet):
    tag, serializer_class, pagination_class, lookup_field = _TAG, PriceSerializer, WholeList, "agent"

    @operation("listPrices")
    def list(self, request: Request) -> Response:
        """List the prices, by agent and first day."""
        return self.page(prices.of(self.tenant))

    @operation("setPrice", [ReasonQuery], NewPriceSerializer)
    def update(self, request: Request, agent: str) -> Response:
        """Give an agent a price.

        It holds until the agent's next one, and replaces one that starts on the same day.
        """
        body = cast(dict[str, Any], request.data)
        # A misspelt `since` would put the price on other days.
        if unknown := sorted(body.keys() - NewPriceSerializer().fields.keys()):
            raise invalid(unknown[0][:64], "is not one of input, output, since")
        values = map(body.get, ("input", "output", "since"))
        prices.refuse_misspelt(self.tenant, agent)
        return self.answer(prices.set_price(self.tenant, agent, *values, **self.audited))

    @operation(
        "removePrices",
        [_day("since", "Only the one that starts on this day."), ReasonQuery],
        responses={200: PriceSerializer(many=True)},
    )
    def destroy(self, request: Request, agent: str) -> Response:
        """Remove an agent's prices, and list those."""
        return self.page(prices.remove(self.tenant, agent, request.GET.get("since"), **self.audited))
