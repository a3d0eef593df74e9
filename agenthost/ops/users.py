"""The routes under /ops/v1/users."""

from typing import Any

from django.db.models import OuterRef, Subquery
from django.http.response import HttpResponseBase
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from agenthost import tasks
from agenthost.api.schema import operation
from agenthost.governance import downloads, erased_users, erasure, holds, policy, users
from agenthost.governance.export import export_user
from agenthost.ops import serializers
from agenthost.ops.serializers import ERASED, NEEDS_REASON, HoldSerializer, ReasonQuery, SuspensionSerializer
from agenthost.ops.viewsets import OperatorViewSet, UserPagination
from sessions_app.models import EndUser, Memory, Session, Turn
from sessions_app.scopes import across_users


class UserViewSet(OperatorViewSet):
    tag, lookup_field = "Operator: users", "user_id"
    serializer_class, pagination_class = serializers.UserSerializer, UserPagination

    @operation("listUsers", [serializers.HeldQuery])
    def list(self, request: Request) -> Response:
        """List users by id."""
        with across_users():
            rows = EndUser.objects.filter(tenant=self.tenant)
        return self.page(rows.exclude(held_since=None) if serializers.HeldQuery.of(request)["held"] else rows)

    @operation("getUser", responses=serializers.CountedUserSerializer)
    def retrieve(self, request: Request, user_id: str) -> Response:
        """Count what is held on a user."""
        user: Any = users.find(self.tenant, user_id)
        tables: Any = {"sessions": Session, "turns": Turn, "memories": Memory}
        with across_users():
            user.counts = {name: table.objects.of(user.as_owner()).count() for name, table in tables.items()}
        user.holds = holds.in_place(user)
        return Response(serializers.CountedUserSerializer(user).data)

    @operation("eraseUser", [NEEDS_REASON], responses=ERASED)
    def destroy(self, request: Request, **_: str) -> Response:
        """Erase a user.

        All that "delete my account" needs. A 404 means that nothing is held on them, and a 409 a legal hold.
        """
        return self.receipt(erasure.erase_user(self.owner, **self.audited, later=tasks.erase_later))

    @operation("exportUser", [ReasonQuery], responses={(200, "application/zip"): bytes})
    @action(["get"], detail=True)
    def export(self, request: Request, **_: str) -> HttpResponseBase:
        """Export all that is held on a user, as a zip with one JSON file for each session."""
        owner = self.owner
        return downloads.attachment(
            request._request, export_user(owner, **self.audited), f"export-{owner.id}.zip"
        )

    @operation("placeHold", [NEEDS_REASON], None)
    @action(["put"], detail=True, serializer_class=HoldSerializer)
    def hold(self, request: Request, **_: str) -> Response:
        """Place a legal hold.

        Another reason places another hold. The reason of one that is in place changes nothing.
        """
        return self._holds(changed=bool(holds.place(self.owner, **self.audited)))

    @operation("releaseHold", [NEEDS_REASON, serializers.WhichHoldQuery], responses={200: HoldSerializer})
    @hold.mapping.delete
    def release(self, request: Request, **_: str) -> Response:
        """Release a legal hold."""
        which = serializers.WhichHoldQuery.of(request)
        return self._holds(changed=holds.release(self.owner, **which, **self.audited))

    @operation("suspendUser", [ReasonQuery], None)
    @action(["put"], detail=True, serializer_class=SuspensionSerializer)
    def suspension(self, request: Request, **_: str) -> Response:
        """Suspend a user."""
        return self.answer(
            {"suspended": True, "changed": policy.suspend_user(self.owner, True, **self.audited)}
        )

    @operation("unsuspendUser", [ReasonQuery], responses={200: SuspensionSerializer})
    @suspension.mapping.delete
    def unsuspend(self, request: Request, user_id: str) -> Response:
        """End a user's suspension, also after their erasure."""
        return self.answer(
            {"suspended": False, "changed": erased_users.unsuspend(self.tenant, user_id, **self.audited)}
        )

    def _holds(self, *, changed: bool) -> Response:
        with across_users():
            # The release may have let an erasure finish.
            user = EndUser.objects.named(self.tenant.name, self.kwargs["user_id"]).first()
        standing = holds.in_place(user) if user else []
        return self.answer({"held": bool(standing), "changed": changed, "holds": standing})


class SessionViewSet(OperatorViewSet):
    tag, lookup_field, lookup_value_converter = "Operator: users", "session_id", "int"
    serializer_class = serializers.SessionSerializer

    @operation("listSessions")
    def list(self, request: Request, **_: str) -> Response:
        """List a user's sessions, oldest first, without their content."""
        owner = self.owner
        ran = Turn.objects.of(owner).filter(session_id=OuterRef("id"), ran=True).order_by("-id")
        rows = Session.objects.of(owner).defer("metadata")
        return self.page(rows.annotate(agent_version=Subquery(ran.values("agent_version")[:1])))

    @operation("eraseSession", [NEEDS_REASON], responses=ERASED)
    def destroy(self, request: Request, session_id: int, **_: str) -> Response:
        """Erase one session."""
        return self.receipt(
            erasure.erase_session(self.owner, session_id, **self.audited, later=tasks.erase_later)
        )
