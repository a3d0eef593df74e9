"""The objects of the Responses API. The protocol's own parser reads items, so that a turn's errors match."""

from typing import Any

from rest_framework import serializers
from rest_framework.serializers import CharField, ChoiceField, DictField, IntegerField

from agenthost.api.fields import Constant, UnixTime
from agenthost.api.inputs import AnyOf, InputItems, Metadata
from agenthost.protocol.errors import invalid
from agenthost.protocol.fields import Fields
from agenthost.protocol.parse_items import parse_items
from agenthost.protocol.request import parse_metadata
from sessions_app.models import Turn

ITEMS_PER_CALL = 20
Serializer = serializers.Serializer[Any]


class OpenSerializer(Serializer):
    """For an object that is stored as it is sent. The fields describe only the keys that it always has."""

    def to_representation(self, instance: Any) -> Any:
        return instance


class ItemSerializer(OpenSerializer):
    """Its other keys are those of its type in the Responses protocol."""

    id = CharField()
    type = CharField()


class ResponseSerializer(OpenSerializer):
    """It also repeats the request's options."""

    id = CharField()
    object = Constant("response")
    created_at = IntegerField()
    completed_at = IntegerField(allow_null=True)
    status = ChoiceField(Turn.Status.values)
    model = CharField()
    output = ItemSerializer(many=True)
    error = DictField(allow_null=True, help_text="`code`, `message` and the finer `cause`.")
    incomplete_details = DictField(allow_null=True)
    usage = DictField(allow_null=True)


class CompactionSerializer(OpenSerializer):
    id = CharField()
    object = Constant("response.compaction")
    created_at = IntegerField()
    output = ItemSerializer(many=True)
    usage = DictField()


class CompactionRequestSerializer(Serializer):
    """It needs `input` or `previous_response_id`."""

    model = CharField()
    input = AnyOf(CharField(), InputItems(), required=False)
    previous_response_id = CharField(required=False)
    instructions = CharField(required=False)


class ConversationSerializer(Serializer):
    id = CharField()
    object = Constant("conversation")
    created_at = UnixTime()
    metadata = DictField(child=CharField())
    agent = CharField(allow_null=True)


class ConversationSummarySerializer(ConversationSerializer):
    last_active_at = UnixTime()
    preview = CharField()
    running_response_id = CharField(allow_null=True)
    pending_approvals = ItemSerializer(many=True)


class DeletedSerializer(Serializer):
    id = CharField()
    object = CharField()
    deleted = Constant(True)


class ModelSerializer(Serializer):
    id = CharField(source="name")
    object = Constant("model")
    created = Constant(0)
    owned_by = Constant("agenthost")


class NewConversationSerializer(Serializer):
    metadata = Metadata(required=False)
    items = InputItems(required=False, max_length=ITEMS_PER_CALL)

    def to_internal_value(self, data: Any) -> dict[str, Any]:
        return {
            "metadata": parse_metadata(Fields(data)),
            "items": parse_items(Fields(data), "items", ITEMS_PER_CALL),
        }


class NewMetadataSerializer(Serializer):
    metadata = Metadata()

    def to_internal_value(self, data: Any) -> dict[str, Any]:
        if "metadata" not in data:  # A null clears it.
            Fields(data).require("metadata")
        return {"metadata": parse_metadata(Fields(data))}


class NewItemsSerializer(Serializer):
    items = InputItems(min_length=1, max_length=ITEMS_PER_CALL)

    def to_internal_value(self, data: Any) -> dict[str, Any]:
        if not Fields(data).get("items", list):
            raise invalid("items", "must hold at least one item")
        return {"items": parse_items(Fields(data), "items", ITEMS_PER_CALL)}
