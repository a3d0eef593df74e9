"""The routes /ops/v1/feedback and /ops/v1/tool_failures."""

import re
from datetime import date, timedelta
from typing import Any

from django.db.models import QuerySet
from rest_framework.fields import BooleanField, CharField, ChoiceField, IntegerField, SerializerMethodField
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.serializers import Serializer

from agenthost.api.fields import Constant
from agenthost.api.queries import Choice, Integer, Name, Query
from agenthost.api.schema import operation
from agenthost.governance import answers
from agenthost.ops.serializers import AfterPublicIdQuery, Moment
from agenthost.ops.viewsets import IdPagination, OperatorViewSet
from agenthost.protocol.errors import invalid
from sessions_app import clock
from sessions_app.models import Feedback

_TAG = "Operator: feedback"
_EPOCH, _MICROSECOND = date(1970, 1, 1), timedelta(microseconds=1)
_CURSOR = re.compile(r"([0-9]{1,17})-([0-9]{1,18})")


class AnswerQuery(Query):
    agent = Name("Only this agent's.")
    version = Name("Only this version's.")
    days = Integer(1, answers.MAX_DAYS, required=False, help_text="Only the last UTC days. 1 is today.")


class RatingQuery(Query):
    rating = Choice("down", "up")


class AnswerSerializer(Serializer[Any]):
    id = SerializerMethodField(help_text="Its place in the list.")
    user = SerializerMethodField()
    agent = CharField()
    agent_version = CharField()
    session = IntegerField()
    response_id = CharField()
    time = Moment()

    def get_id(self, row: dict[str, Any]) -> str:
        return f"{(row['time'] - clock.start_of(_EPOCH)) // _MICROSECOND}-{row['id']}"

    def get_user(self, row: dict[str, Any]) -> str | None:
        return row["user"] or None


class RatedTurnSerializer(AnswerSerializer):
    object = Constant("feedback")
    rating = ChoiceField(Feedback.Rating.values)
    has_comment = BooleanField(help_text="The admin shows it after a reveal.")


class ToolFailureSerializer(AnswerSerializer):
    object = Constant("tool_failure")
    server_label = CharField()
    tool = CharField(help_text="The first that failed in this turn.")
    outcome = ChoiceField(
        ["failed", "unknown"], help_text="`unknown` if it gave no result, and may have run."
    )


class AnswerPagination(IdPagination):
    """An id holds its row's time, so a rating that was replaced or withdrawn still works as a cursor."""

    query_class = AfterPublicIdQuery

    def following(self, queryset: Any, after: Any) -> Any:
        if not after:
            return answers.described(queryset)
        if not (place := _CURSOR.fullmatch(after)):
            raise invalid("after", "must be the last_id of a page of this list")
        return answers.described(
            answers.older(queryset, clock.start_of(_EPOCH) + int(place[1]) * _MICROSECOND, int(place[2]))
        )


class AnswerViewSet(OperatorViewSet):
    tag, pagination_class = _TAG, AnswerPagination

    def narrowed_page(self, rows: QuerySet[Any]) -> Response:
        return self.page(answers.narrowed(rows.filter(tenant=self.tenant), **AnswerQuery.of(self.request)))


class RatedTurnViewSet(AnswerViewSet):
    serializer_class = RatedTurnSerializer

    @operation("listFeedback", [RatingQuery, AnswerQuery])
    def list(self, request: Request) -> Response:
        """List the turns that were rated down, or up, newest rating first."""
        return self.narrowed_page(answers.rated(**RatingQuery.of(request)))


class ToolFailureViewSet(AnswerViewSet):
    serializer_class = ToolFailureSerializer

    @operation("listToolFailures", [AnswerQuery])
    def list(self, request: Request) -> Response:
        """List the turns in which a tool failed, newest first."""
        return self.narrowed_page(answers.with_failed_tool())
