"""The objects and query strings of the operator API."""

from typing import Any

from django.db import models
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, OpenApiResponse
from rest_framework import serializers
from rest_framework.serializers import (
    BooleanField,
    CharField,
    ChoiceField,
    DictField,
    IntegerField,
    ListField,
)

from agenthost.agents import registry
from agenthost.api.fields import Constant
from agenthost.api.queries import Choice, Flag, Integer, LimitQuery, Name, Query, Text
from agenthost.governance import actions, audit_log, policy
from agenthost.models import Erasure
from sessions_app.models import Action, AuditEntry, EndUser, Session, Tenant
from sessions_app.stores.actions import RUNNING

_AFTER = "The `last_id` of the page before."


class ReasonQuery(Query):
    reason = Text("For the audit log, up to 1000 characters.", default="")


# Governance refuses a missing one, for commands and the admin too.
NEEDS_REASON = OpenApiParameter("reason", str, required=True, description="For the audit log.")


class AfterIdQuery(LimitQuery):
    after = Integer(0, 10**18 - 1, default=0, help_text=_AFTER)


class AfterPublicIdQuery(LimitQuery):
    after = Name(_AFTER, default="")


class AfterUserQuery(LimitQuery):
    after = Text(_AFTER, default="")

    def validate_after(self, value: str) -> str:
        if "\0" in value:
            raise serializers.ValidationError("holds a control character")
        return value


class HeldQuery(Query):
    held = Flag(default=False, help_text="Only those under a legal hold.")


class AuditQuery(Query):
    action = Name("Only this action, such as `export`.")
    user = Text("Only entries about this user.", allow_blank=True)
    actor = Name("Only what this actor did, such as `operator:ann`.")
    agent = Name("Only entries about this agent.")
    status = ChoiceField(
        list(audit_log.STATUSES),
        required=False,
        help_text="Only refusals and denials, or only the rest.",
        error_messages={"invalid_choice": f"must be one of {', '.join(audit_log.STATUSES)}"},
    )


# Governance checks them, for the command too.
AUDIT_DAYS = [
    OpenApiParameter(name, OpenApiTypes.DATE, description=f"The {which} UTC day.")
    for name, which in (("from", "first"), ("to", "last"))
]


class WhichHoldQuery(Query):
    hold = Name("A hold's id, or `all`. Needed if the user is under several.", default="")


class UserQuery(Query):
    user = Text("Only those of this user.", allow_blank=True)


class FormatQuery(Query):
    format = Choice(*audit_log.FORMATS)


class HeadQuery(Query):
    head = Name("An earlier `head`, to detect a cut-off tail.", default="")


class Moment(serializers.DateTimeField):
    format = None  # Left to the renderer.


class RowSerializer(serializers.ModelSerializer[Any]):
    """Whatever a project's settings say, times are ISO 8601 and numbers are numbers."""

    serializer_field_mapping = {
        **serializers.ModelSerializer.serializer_field_mapping,
        models.DateTimeField: Moment,
        models.BigAutoField: IntegerField,
        models.BigIntegerField: IntegerField,
    }


class UserSerializer(RowSerializer):
    id = CharField(source="user_id")
    object = Constant("user")
    subject = IntegerField(
        source="id", help_text="The number by which audit entries and receipts name this user."
    )

    class Meta:
        model = EndUser
        fields = read_only_fields = [
            "id",
            "object",
            "subject",
            "created_at",
            "suspended",
            "held_since",
            "erasing",
        ]


class PlacedHoldSerializer(serializers.Serializer[Any]):
    id = CharField()
    placed_at = Moment()
    actor = CharField()
    reason = CharField()


class CountedUserSerializer(UserSerializer):
    holds = PlacedHoldSerializer(many=True)
    sessions = IntegerField(source="counts.sessions")
    turns = IntegerField(source="counts.turns")
    memories = IntegerField(source="counts.memories")

    class Meta(UserSerializer.Meta):
        fields = [*UserSerializer.Meta.fields, "holds", "sessions", "turns", "memories"]


class SessionSerializer(RowSerializer):
    """`deleted_at` is set on one that its user has deleted and a hold keeps."""

    object = Constant("session")
    agent_version = CharField(allow_null=True, help_text="The version that ran its latest turn.")

    class Meta:
        model = Session
        fields = read_only_fields = [
            "id",
            "object",
            "agent",
            "agent_version",
            "kind",
            "key",
            "created_at",
            "active_at",
            "deleted_at",
        ]


class ErasureSerializer(RowSerializer):
    id = CharField(source="public_id")
    object = Constant("erasure")
    status = ChoiceField(["completed", "pending"])
    deleted = DictField(child=IntegerField(), help_text="Rows by kind.")

    class Meta:
        model = Erasure
        fields = read_only_fields = [
            *("id", "object", "status", "scope", "tenant", "subject", "session", "actor", "audit_entry"),
            *("deleted", "kept_suspension", "requested_at", "finished_at"),
        ]

    def to_representation(self, instance: Erasure) -> dict[str, Any]:
        return instance.receipt()  # Commands print the same.


ERASED = {
    200: OpenApiResponse(ErasureSerializer, "It is erased."),
    202: OpenApiResponse(ErasureSerializer, "It is out of reach, and a task destroys the rest."),
}


class HoldSerializer(serializers.Serializer[Any]):
    object = Constant("hold")
    held = BooleanField()
    changed = BooleanField()
    holds = PlacedHoldSerializer(many=True, help_text="Those that are now in place, oldest first.")


class SuspensionSerializer(serializers.Serializer[Any]):
    object = Constant("suspension")
    suspended = BooleanField()
    changed = BooleanField()


class RenameQuery(ReasonQuery):
    skip_clashes = Flag(
        default=False,
        help_text="Leave under the old name the conversations and memories whose id or key the new one has.",
    )


NEW_NAME = OpenApiParameter("to", str, required=True, description="The new name.")


class RenameSerializer(serializers.Serializer[Any]):
    object = Constant("rename")
    status = ChoiceField(["completed", "pending"])
    moved = DictField(child=IntegerField(), help_text="What this request moved, by kind.")
    left = DictField(child=IntegerField(), help_text="What stays under the old name, by kind.")


RENAMED = {
    200: OpenApiResponse(RenameSerializer, "It is renamed."),
    202: OpenApiResponse(RenameSerializer, "It has begun, and a task does the rest."),
}


class PolicySerializer(RowSerializer):
    suspended_agents = ListField(child=serializers.RegexField(f"^{registry.NAME.pattern}$"), required=False)
    agents = ListField(
        child=serializers.RegexField(f"^{registry.NAME.pattern}$"),
        required=False,
        allow_null=True,
        help_text="The only agents that the tenant may use. `null` for all.",
    )

    class Meta:
        model = Tenant
        fields = list(policy.KEYS)
        extra_kwargs = {name: {"max_value": policy.MAX_LIMIT} for name in policy.FIELDS}


class AuditEntrySerializer(RowSerializer):
    reason = CharField(allow_null=True, help_text="`null` once it has been erased.")

    class Meta:
        model = AuditEntry
        fields = read_only_fields = list(audit_log.COLUMNS)

    def to_representation(self, instance: AuditEntry) -> dict[str, Any]:
        return audit_log.as_dict(instance)  # An export has the same.


class ActionSerializer(RowSerializer):
    """One call of a server-run tool. Its session may have been deleted since."""

    object = Constant("action")
    user = CharField(allow_null=True)
    session = IntegerField()
    approval_id = CharField(allow_null=True)
    outcome = ChoiceField([RUNNING, *Action.Outcome.values])

    class Meta:
        model = Action
        fields = read_only_fields = [
            *("id", "object", "user", "agent", "agent_version", "session", "response_id", "server_label"),
            *("tool", "approval_id", "repeatable", "outcome", "started_at", "finished_at"),
        ]

    def to_representation(self, instance: Action) -> dict[str, Any]:
        return actions.describe(instance)  # The command and an export have the same.


class VerdictSerializer(serializers.Serializer[Any]):
    """`entries` and `head` tell how far the chain is sound."""

    intact = BooleanField()
    entries = IntegerField()
    head = CharField()
    problem = CharField()
    gaps = ListField(
        child=ListField(child=IntegerField()), help_text="The first and last of each run that a restore lost."
    )
