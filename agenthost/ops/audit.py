"""The routes under /ops/v1/audit."""

from dataclasses import asdict

from django.db.models import QuerySet
from django.http.response import HttpResponseBase
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from agenthost.api.schema import operation
from agenthost.governance import audit_log, downloads, users
from agenthost.ops.serializers import (
    AUDIT_DAYS,
    AuditEntrySerializer,
    AuditQuery,
    FormatQuery,
    HeadQuery,
    VerdictSerializer,
)
from agenthost.ops.viewsets import OperatorViewSet
from sessions_app.models import AuditEntry


class AuditViewSet(OperatorViewSet):
    tag, serializer_class = "Operator: audit", AuditEntrySerializer
    queryset = AuditEntry.objects.none()

    def get_queryset(self) -> QuerySet[AuditEntry]:
        # An erased tenant's name can be taken again, and its entries are not the new tenant's.
        entries = AuditEntry.objects.filter(tenant=self.tenant.name, at__gte=self.tenant.created_at)
        query = AuditQuery.of(self.request)
        if "user" in query:
            entries = entries.filter(subject=users.find(self.tenant, query.pop("user")).id)
        first, last = map(self.request.GET.get, ("from", "to"))
        return entries.filter(audit_log.matching(first=first, last=last, **query))

    @operation("listAuditEntries", [AuditQuery, *AUDIT_DAYS])
    def list(self, request: Request) -> Response:
        """List the tenant's entries, oldest first."""
        return self.page(self.get_queryset())

    @operation(
        "exportAuditEntries",
        [FormatQuery, AuditQuery, *AUDIT_DAYS],
        responses={(200, "application/jsonl", "text/csv"): bytes},
    )
    @action(["get"], detail=False)
    def export(self, request: Request) -> HttpResponseBase:
        """Export the tenant's entries, one on each line."""
        format = FormatQuery.of(request)["format"]
        chunks = audit_log.export(
            self.get_queryset(), format, actor=self.audited["actor"], tenant=self.tenant.name
        )
        return downloads.attachment(request._request, chunks, f"audit.{format}")

    # A log that was cut off also looks like a restored database, and has to be reported as what it is.
    @operation("verifyAuditLog", [HeadQuery])
    @action(["get"], detail=False, serializer_class=VerdictSerializer, needs_reconciled=False)
    def verify(self, request: Request) -> Response:
        """Check the chain.

        All tenants share one chain, and this checks all of it.
        """
        verdict = audit_log.verify(HeadQuery.of(request)["head"])
        return self.answer({"intact": not verdict.problem, **asdict(verdict)})
