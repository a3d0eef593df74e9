"""The route /approvals/{id}."""

from rest_framework.fields import BooleanField, CharField, ChoiceField
from rest_framework.request import Request
from rest_framework.response import Response

from agenthost.api.fields import Constant, UnixTime
from agenthost.api.schema import operation
from agenthost.api.serializers import Serializer
from agenthost.api.viewsets import EndUserViewSet, read
from agenthost.resources import approvals
from sessions_app.models import Approval


class OwnApprovalSerializer(Serializer):
    id = CharField()
    object = Constant("approval")
    tool = CharField()
    needs_reviewer = BooleanField()
    status = ChoiceField(Approval.Status.values)
    decider = CharField(allow_null=True)
    created_at = UnixTime()
    decided_at = UnixTime(allow_null=True)
    response_id = CharField(help_text="Of the response that asked.")
    next_response_id = CharField(allow_null=True, help_text="Of the response that acts on the decision.")
    awaits_turn = BooleanField(help_text="True from a reviewer's decision until that response is created.")


class ApprovalViewSet(EndUserViewSet):
    tag, lookup_field, serializer_class = "Responses", "approval_id", OwnApprovalSerializer

    @operation("getOwnApproval")
    def retrieve(self, request: Request, approval_id: str) -> Response:
        """Retrieve what became of an approval."""
        return self.answer(read(approvals.retrieve, self.identity, approval_id))
