"""Describes what `protocol/` parses: a turn's request and its items, for which DRF's fields are too slow."""

from functools import partial
from typing import Any

from drf_spectacular.extensions import OpenApiSerializerFieldExtension
from drf_spectacular.utils import inline_serializer
from rest_framework import serializers
from rest_framework.serializers import (
    BooleanField,
    CharField,
    ChoiceField,
    DictField,
    FloatField,
    IntegerField,
)

from agenthost.protocol import foreign_items
from agenthost.protocol.ids import CONVERSATION_ID, ITEM_ID

Text = partial(CharField, required=False)
ItemId = partial(serializers.RegexField, f"^{ITEM_ID.pattern}$")


class Metadata(DictField):
    child = CharField(max_length=512)

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_null=True, help_text="Up to 16 keys.", **options)


class AnyOf(serializers.JSONField):
    def __init__(self, *kinds: Any, **options: Any) -> None:
        super().__init__(**options)
        self.kinds = kinds


class _AnyOfSchema(OpenApiSerializerFieldExtension):
    target_class = AnyOf

    def map_serializer_field(self, auto_schema: Any, direction: Any) -> dict[str, Any]:
        return {"anyOf": [auto_schema._map_serializer_field(kind, direction) for kind in self.target.kinds]}


def typed(name: str, /, *types: str, **fields: Any) -> Any:
    return inline_serializer(name, {"type": ChoiceField(types), **fields})


_PART = AnyOf(
    typed("TextPart", "input_text", "output_text", text=CharField()),
    typed("ImagePart", "input_image", image_url=Text(), file_id=Text()),
    typed("FilePart", "input_file", filename=Text(), file_data=Text(), file_url=Text(), file_id=Text()),
)
_Content = partial(AnyOf, CharField(), serializers.ListField(child=_PART))
_ITEM = AnyOf(
    inline_serializer(
        "Message",
        {
            "type": ChoiceField(["message"], required=False),
            "role": ChoiceField(["user", "assistant", "system", "developer"]),
            "content": _Content(),
        },
    ),
    typed("FunctionCall", "function_call", call_id=ItemId(), name=CharField(), arguments=Text()),
    typed("FunctionOutput", "function_call_output", call_id=ItemId(), output=_Content()),
    typed(
        "Decision",
        "mcp_approval_response",
        approval_request_id=ItemId(),
        approve=BooleanField(),
        reason=Text(),
    ),
    typed("Reference", "item_reference", id=ItemId()),
    typed("ReplayedOutput", "reasoning", "mcp_call", "mcp_approval_request", "oauth_consent_request"),
    typed("CompactionItem", "compaction", encrypted_content=CharField()),
    typed("SkippedItem", *sorted(foreign_items.KINDS)),
)
FUNCTION: dict[str, Any] = {
    "name": CharField(),
    "description": Text(),
    "parameters": DictField(required=False),
}


class InputItems(serializers.ListField):
    child = _ITEM


class ResponseRequestSerializer(serializers.Serializer[Any]):
    """Unknown keys are ignored, and `null` counts as absent."""

    model = Text(
        help_text="An agent's name. An unknown one is a 404 unless the default agent is the only one."
    )
    agent_reference = inline_serializer("AgentReference", {"name": Text()}, required=False)
    input = AnyOf(CharField(), InputItems(max_length=10_000), required=False)
    instructions = Text()
    previous_response_id = Text(help_text="Not together with `conversation`.")
    conversation = serializers.RegexField(f"^{CONVERSATION_ID.pattern}$", required=False)
    stream = BooleanField(default=False)
    store = BooleanField(default=True)
    background = BooleanField(default=False)
    metadata = Metadata(required=False)
    tools = serializers.ListField(
        child=typed("Function", "function", **FUNCTION),
        required=False,
        help_text="Functions that the client runs. Tools of other types are skipped.",
    )
    tool_choice = AnyOf(
        ChoiceField(["none", "auto", "required"]),
        typed("ForcedTools", "function", "allowed_tools", name=Text()),
        required=False,
    )
    text = DictField(required=False, help_text="`format` and `verbosity`.")
    reasoning = DictField(required=False, help_text="`effort` and `summary`.")
    temperature = FloatField(min_value=0, max_value=2, required=False)
    top_p = FloatField(min_value=0, max_value=1, required=False)
    presence_penalty = FloatField(min_value=-2, max_value=2, required=False)
    frequency_penalty = FloatField(min_value=-2, max_value=2, required=False)
    top_logprobs = IntegerField(min_value=0, max_value=20, required=False)
    max_output_tokens = IntegerField(min_value=1, max_value=2**31 - 1, required=False)
    max_tool_calls = IntegerField(min_value=0, max_value=2**31 - 1, required=False)
    parallel_tool_calls = BooleanField(required=False)
    truncation = ChoiceField(["auto", "disabled"], required=False)
    safety_identifier = Text(help_text="Never taken for the user's identity.")
    prompt_cache_key = Text()
