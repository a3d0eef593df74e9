"""The routes /ops/v1/webhooks and /ops/v1/deliveries."""

from typing import Any

from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.serializers import BooleanField, CharField, ChoiceField, IntegerField, Serializer

from agenthost.api.fields import Constant
from agenthost.api.pagination import WholeList
from agenthost.api.queries import Choice, Query
from agenthost.api.schema import operation
from agenthost.governance import webhooks
from agenthost.ops.serializers import Moment, ReasonQuery
from agenthost.ops.viewsets import OperatorViewSet, PublicIdPagination
from agenthost.protocol.errors import invalid
from agenthost.webhooks.targets import MAX_URL
from sessions_app.models import Delivery, Webhook

_TAG = "Operator: webhooks"


class NewWebhookSerializer(Serializer[Any]):
    url = CharField(max_length=MAX_URL, help_text="A user name and password in it are sent as Basic auth.")


class WebhookSerializer(Serializer[Any]):
    id = CharField()
    object = Constant("webhook")
    url = CharField(help_text="Without its credentials and query.")
    created_at = Moment()

    def to_representation(self, instance: Webhook) -> dict[str, Any]:
        return webhooks.describe(instance)  # The command prints the same.


class AddedWebhookSerializer(WebhookSerializer):
    secret = CharField(help_text="For verifying signatures. It cannot be shown again.")


class RemovedWebhookSerializer(Serializer[Any]):
    id = CharField()
    object = Constant("webhook.deleted")
    deleted = BooleanField()


class DeliverySerializer(Serializer[Any]):
    id = CharField(help_text="The event's `id`, and its `webhook-id` header.")
    object = Constant("delivery")
    webhook = CharField()
    event = CharField()
    object_id = CharField(help_text="The event's `data.id`.")
    user = CharField(allow_null=True, help_text="Whose response or approval that is.")
    status = ChoiceField(Delivery.Status.values)
    attempts = IntegerField()
    result = CharField(allow_null=True, help_text="The last attempt's HTTP status, or why it got none.")
    created_at = Moment()
    attempted_at = Moment(allow_null=True)
    due_at = Moment(allow_null=True)

    def to_representation(self, instance: Delivery) -> dict[str, Any]:
        return webhooks.describe_delivery(instance)  # The command and an export have the same.


class StatusQuery(Query):
    status = Choice("all", *Delivery.Status.values)


class DeliveryPagination(PublicIdPagination):
    """Newest first. One whose status has changed since still works as a cursor."""

    def after_id(self, queryset: Any, public_id: str) -> Any:
        return queryset.filter(id__lt=webhooks.find_delivery(self.tenant, public_id).id)


class WebhookViewSet(OperatorViewSet):
    tag, lookup_field = _TAG, "webhook_id"
    serializer_class, pagination_class = WebhookSerializer, WholeList

    @operation("listWebhooks")
    def list(self, request: Request) -> Response:
        """List the webhooks."""
        return self.page(webhooks.active(self.tenant))

    @operation("addWebhook", [ReasonQuery], NewWebhookSerializer, {200: AddedWebhookSerializer})
    def create(self, request: Request) -> Response:
        """Add a webhook.

        It gets all of the tenant's events from now on.
        """
        body: Any = request.data
        if unknown := sorted(set(body) - {"url"}):
            raise invalid(unknown[0], "is not a field of a webhook")
        if not isinstance(body.get("url"), str):
            raise invalid("url", "must be a string")
        webhook, secret = webhooks.add(self.tenant, body["url"], **self.audited)
        return Response(webhooks.describe(webhook) | {"secret": secret})

    @operation("removeWebhook", [ReasonQuery], responses={200: RemovedWebhookSerializer})
    def destroy(self, request: Request, webhook_id: str) -> Response:
        """Remove a webhook, and cancel its pending deliveries."""
        webhooks.remove(webhooks.find(self.tenant, webhook_id), **self.audited)
        return Response(RemovedWebhookSerializer({"id": webhook_id, "deleted": True}).data)


class DeliveryViewSet(OperatorViewSet):
    tag, lookup_field = _TAG, "event_id"
    serializer_class, pagination_class = DeliverySerializer, DeliveryPagination

    @operation("listDeliveries", [StatusQuery])
    def list(self, request: Request) -> Response:
        """List deliveries, newest first."""
        rows, status = webhooks.deliveries(tenant=self.tenant), StatusQuery.of(request)["status"]
        return self.page(rows if status == "all" else rows.filter(status=status))

    @operation("getDelivery")
    def retrieve(self, request: Request, event_id: str) -> Response:
        """Retrieve a delivery, with the user whom its event concerns."""
        return self.answer(webhooks.find_delivery(self.tenant, event_id))

    @operation("resendDelivery", [ReasonQuery], None)
    @action(["post"], detail=True)
    def resend(self, request: Request, event_id: str) -> Response:
        """Send a delivery again, under the same id."""
        return self.answer(webhooks.resend(webhooks.find_delivery(self.tenant, event_id), **self.audited))
