"""Serializer fields that both APIs use."""

from datetime import datetime
from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers


class Constant(serializers.ChoiceField):
    def __init__(self, value: Any) -> None:
        super().__init__([value], read_only=True)

    def get_attribute(self, instance: Any) -> Any:
        return next(iter(self.choices))


@extend_schema_field(int)
class UnixTime(serializers.ReadOnlyField):
    def to_representation(self, value: datetime) -> int:
        return int(value.timestamp())
