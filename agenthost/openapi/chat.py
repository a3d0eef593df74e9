"""Describes what `protocol/chat/` parses and encodes."""

from functools import partial
from typing import Any

from drf_spectacular.utils import inline_serializer
from rest_framework import serializers
from rest_framework.serializers import (
    BooleanField,
    CharField,
    ChoiceField,
    DictField,
    FloatField,
    IntegerField,
    ListField,
)

from agenthost.api.fields import Constant
from agenthost.api.inputs import FUNCTION, AnyOf, ItemId, Metadata, Text, typed
from agenthost.protocol.parse_items import MAX_ITEMS

_Limit = partial(IntegerField, min_value=1, max_value=2**31 - 1, required=False)
_FILE: dict[str, Any] = {"filename": Text(), "file_data": Text(), "file_id": Text()}
_AUDIO: dict[str, Any] = {"data": CharField(), "format": ChoiceField(["mp3", "wav"])}
_PART = AnyOf(
    typed("ChatTextPart", "text", text=CharField()),
    typed("ChatImagePart", "image_url", image_url=inline_serializer("ChatImage", {"url": CharField()})),
    typed("ChatFilePart", "file", file=inline_serializer("ChatFile", _FILE)),
    typed("ChatAudioPart", "input_audio", input_audio=inline_serializer("ChatAudio", _AUDIO)),
)
_Content = partial(AnyOf, CharField(), ListField(child=_PART))


class ChatToolCallSerializer(serializers.Serializer[Any]):
    id = ItemId()
    type = ChoiceField(["function"])
    function = inline_serializer("ChatCalledFunction", {"name": CharField(), "arguments": CharField()})


_MESSAGE = AnyOf(
    inline_serializer(
        "ChatMessage", {"role": ChoiceField(["user", "system", "developer"]), "content": _Content()}
    ),
    inline_serializer(
        "ChatAssistantMessage",
        {
            "role": ChoiceField(["assistant"]),
            "content": Text(allow_null=True),
            "tool_calls": ChatToolCallSerializer(many=True, required=False),
        },
    ),
    inline_serializer(
        "ChatToolMessage", {"role": ChoiceField(["tool"]), "tool_call_id": ItemId(), "content": _Content()}
    ),
)


class ChatRequestSerializer(serializers.Serializer[Any]):
    """What no agent can honour, such as `n` above 1, `stop` or `logprobs`, is a 400."""

    model = Text(help_text="An agent's name.")
    messages = ListField(child=_MESSAGE, min_length=1, max_length=MAX_ITEMS, help_text="The whole chat.")
    stream = BooleanField(default=False)
    stream_options = inline_serializer(
        "ChatStreamOptions", {"include_usage": BooleanField(default=False)}, required=False
    )
    store = BooleanField(default=True)
    metadata = Metadata(required=False)
    tools = ListField(
        child=typed("ChatTool", "function", function=inline_serializer("ChatFunction", FUNCTION)),
        required=False,
        help_text="Functions that the client runs.",
    )
    tool_choice = AnyOf(ChoiceField(["none", "auto", "required"]), DictField(), required=False)
    parallel_tool_calls = BooleanField(required=False)
    response_format = DictField(required=False, help_text="`type`, and `json_schema` for that type.")
    reasoning_effort = Text()
    verbosity = ChoiceField(["low", "medium", "high"], required=False)
    max_completion_tokens = _Limit()
    max_tokens = _Limit()
    temperature = FloatField(min_value=0, max_value=2, required=False)
    top_p = FloatField(min_value=0, max_value=1, required=False)
    presence_penalty = FloatField(min_value=-2, max_value=2, required=False)
    frequency_penalty = FloatField(min_value=-2, max_value=2, required=False)
    safety_identifier = Text(help_text="Never taken for the user's identity.")
    prompt_cache_key = Text()


class ChatReplySerializer(serializers.Serializer[Any]):
    role = Constant("assistant")
    content = CharField(allow_null=True)
    reasoning_content = Text()
    annotations = ListField(
        child=DictField(), help_text="Each is a `url_citation`. A file's has a `file_id`."
    )
    tool_calls = ChatToolCallSerializer(many=True, required=False)


class ChatChoiceSerializer(serializers.Serializer[Any]):
    index = Constant(0)
    message = ChatReplySerializer()
    finish_reason = ChoiceField(["stop", "length", "tool_calls", "content_filter"])


class ChatCompletionSerializer(serializers.Serializer[Any]):
    id = CharField(help_text="The id of the turn's response.")
    object = Constant("chat.completion")
    created = IntegerField()
    model = CharField()
    choices = ChatChoiceSerializer(many=True)
    usage = DictField(allow_null=True)
    ignored_parameters = ListField(child=CharField(), required=False)
