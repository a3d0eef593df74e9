"""The routes under /ops/v1/approvals."""

from typing import Any

from django.db.models import Q
from drf_spectacular.utils import OpenApiParameter
from rest_framework.decorators import action
from rest_framework.fields import BooleanField, CharField, ChoiceField, IntegerField
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.serializers import Serializer

from agenthost.api.fields import Constant
from agenthost.api.queries import Flag, Name, Query
from agenthost.api.schema import operation
from agenthost.governance import approvals, reviews, users
from agenthost.ops.serializers import NEEDS_REASON, Moment, UserQuery
from agenthost.ops.viewsets import OperatorViewSet, PublicIdPagination
from agenthost.protocol.errors import invalid
from sessions_app.models import Action, Approval, Turn
from sessions_app.stores.actions import RUNNING

_REVIEWER = "The person who decided, as your application knows them. For the audit log."
_NEEDS_REVIEWER = OpenApiParameter("reviewer", str, required=True, description=_REVIEWER)


class WaitingQuery(UserQuery):
    needs_reviewer = Flag(default=False, help_text="Only those that a reviewer decides.")


class ReviewerQuery(Query):
    reviewer = Name(_REVIEWER, default="")


class ApprovalSerializer(Serializer[Any]):
    id = CharField()
    object = Constant("approval")
    user = CharField(allow_null=True)
    agent = CharField()
    agent_version = CharField()
    tool = CharField()
    session = IntegerField()
    response_id = CharField(help_text="Of the response that asked.")
    needs_reviewer = BooleanField()
    status = ChoiceField(Approval.Status.values)
    created_at = Moment()
    expires_at = Moment(allow_null=True)
    decided_at = Moment(allow_null=True)
    decider = CharField(allow_null=True, help_text=f"One of {', '.join(Approval.Decider.values)}.")
    reviewer = CharField(allow_null=True)
    next_response_id = CharField(allow_null=True, help_text="Of the response that acts on the decision.")
    not_run = BooleanField(help_text="True if it was approved, and given up before any turn took it.")

    def to_representation(self, instance: Approval) -> dict[str, Any]:
        return approvals.describe(instance)  # The command prints the same.


class OpenedApprovalSerializer(ApprovalSerializer):
    arguments = CharField(help_text="JSON, as the model wrote it. Show it as text.")
    next_response_status = CharField(allow_null=True, help_text=f"One of {', '.join(Turn.Status.values)}.")
    outcome = CharField(
        allow_null=True, help_text=f"Of the tool: {', '.join([RUNNING, *Action.Outcome.values])}."
    )


class ApprovalPagination(PublicIdPagination):
    """Oldest first. One that has been decided since still works as a cursor."""

    def after_id(self, queryset: Any, public_id: str) -> Any:
        last = Approval.objects.filter(tenant=self.tenant, public_id=public_id).only("created_at").first()
        if last is None:
            raise invalid("after", "names no approval. It may have been erased, so start again")
        return queryset.filter(
            Q(created_at__gt=last.created_at) | Q(created_at=last.created_at, id__gt=last.id)
        )


class ApprovalViewSet(OperatorViewSet):
    tag, lookup_field = "Operator: approvals", "approval_id"
    serializer_class, pagination_class = ApprovalSerializer, ApprovalPagination

    @operation("listApprovals", [WaitingQuery])
    def list(self, request: Request) -> Response:
        """List the open approvals, oldest first, without their arguments."""
        query = WaitingQuery.of(request)
        rows = approvals.waiting(tenant=self.tenant)
        if "user" in query:
            rows = rows.filter(end_user=users.find(self.tenant, query["user"]))
        return self.page(rows.filter(needs_reviewer=True) if query["needs_reviewer"] else rows)

    @operation("getApproval", responses=OpenedApprovalSerializer)
    def retrieve(self, request: Request, approval_id: str) -> Response:
        """Retrieve an approval, with its arguments and what became of it.

        Each read is audited.
        """
        row = approvals.find(self.tenant, approval_id)
        return Response(reviews.opened(row, actor=self.audited["actor"]))

    @operation("approve", [_NEEDS_REVIEWER, NEEDS_REASON], None)
    @action(["post"], detail=True)
    def approve(self, request: Request, approval_id: str) -> Response:
        """Approve a reviewed tool.

        The host then continues the session in the background.
        """
        return self._decide(approval_id, True)

    @operation("deny", [ReviewerQuery, NEEDS_REASON], None)
    @action(["post"], detail=True)
    def deny(self, request: Request, approval_id: str) -> Response:
        """Deny any open approval."""
        return self._decide(approval_id, False)

    def _decide(self, approval_id: str, approve: bool) -> Response:
        row, reviewer = approvals.find(self.tenant, approval_id), ReviewerQuery.of(self.request)["reviewer"]
        if approve and not reviewer.strip():
            raise invalid("reviewer", "must name the person who decided, in the query string")
        return self.answer(approvals.decide(row, approve, reviewer=reviewer, **self.audited))
