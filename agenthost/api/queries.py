"""Serializers of query strings. Each error message is a rule that follows the parameter's name."""

import re
from typing import Any

from rest_framework import serializers


class Query(serializers.Serializer[Any]):
    @classmethod
    def of(cls, request: Any) -> dict[str, Any]:
        query = cls(data=request.GET)
        query.is_valid(raise_exception=True)
        return dict(query.validated_data)


class Integer(serializers.IntegerField):
    def __init__(self, least: int, most: int, **options: Any) -> None:
        rule = f"must be an integer from {least} to {most}"
        rules: Any = dict.fromkeys(("invalid", "min_value", "max_value", "max_string_length"), rule)
        super().__init__(min_value=least, max_value=most, error_messages=rules, **options)

    def to_internal_value(self, data: Any) -> int:
        if not re.fullmatch("-?[0-9]+", data):  # Python would also take other scripts' digits.
            self.fail("invalid")
        return super().to_internal_value(data)


class Choice(serializers.ChoiceField):
    """In any letter case. The first is the default."""

    def __init__(self, *choices: str) -> None:
        rule = f"must be one of {', '.join(choices)}"
        super().__init__(choices, default=choices[0], error_messages={"invalid_choice": rule})

    def to_internal_value(self, data: Any) -> str:
        return super().to_internal_value(data.lower())


class Flag(serializers.BooleanField):
    TRUE_VALUES = {"true"}
    FALSE_VALUES = {"false", False}
    default_error_messages = {"invalid": "must be one of false, true"}


class Text(serializers.CharField):
    """Taken as it is, since a user's id may hold what Python does not call printable."""

    def __init__(self, help_text: str, **options: Any) -> None:
        super().__init__(help_text=help_text, trim_whitespace=False, **{"required": False, **options})
        self.validators = []


class Name(Text):
    def to_internal_value(self, data: Any) -> str:
        if not data.isprintable():
            raise serializers.ValidationError("holds a control character")
        return super().to_internal_value(data)


class LimitQuery(Query):
    limit = Integer(1, 100, default=20)


class PageQuery(LimitQuery):
    order = Choice("desc", "asc")
    after = Name("The `last_id` of the page before.")


class AgentQuery(Query):
    agent = Name("Only this agent's. Needed when two agents have a conversation with one id.")


class DeletionQuery(AgentQuery):
    uploads = Flag(default=False, help_text="Also delete the uploaded files that only this one has had.")


class StreamQuery(Query):
    stream = Flag(default=False, help_text="For a background response: its events, ending in `[DONE]`.")
    starting_after = Integer(-1, 2**31 - 1, default=-1, help_text="The last `sequence_number` seen.")
