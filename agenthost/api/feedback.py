"""The route /responses/{id}/feedback."""

from typing import Any

from rest_framework.decorators import action
from rest_framework.fields import CharField, ChoiceField
from rest_framework.request import Request
from rest_framework.response import Response

from agenthost.api.fields import Constant, UnixTime
from agenthost.api.schema import operation
from agenthost.api.serializers import Serializer
from agenthost.api.viewsets import EndUserViewSet, read, write
from agenthost.protocol.errors import invalid
from agenthost.protocol.fields import Fields
from agenthost.resources import feedback, purging
from sessions_app.models import Feedback

MAX_COMMENT = 4000


class NewFeedbackSerializer(Serializer):
    rating = ChoiceField(Feedback.Rating.values)
    comment = CharField(max_length=MAX_COMMENT, required=False, allow_blank=True, allow_null=True)

    def to_internal_value(self, data: Any) -> dict[str, Any]:
        fields = Fields(data)
        fields.require("rating", str)
        rating, comment = fields.choice("rating", Feedback.Rating.values), fields.get("comment", str) or ""
        if len(comment) > MAX_COMMENT:
            raise invalid("comment", f"has {len(comment)} characters, and the limit is {MAX_COMMENT}")
        # A misspelt `comment` would lose what the user wrote.
        if unknown := data.keys() - self.fields.keys():
            raise invalid(min(unknown)[:64], "is not one of rating, comment")
        return {"rating": rating, "comment": comment}


class FeedbackSerializer(Serializer):
    object = Constant("response.feedback")
    response_id = CharField()
    rating = ChoiceField(Feedback.Rating.values)
    comment = CharField(allow_null=True)
    created_at = UnixTime()


class WithdrawnFeedbackSerializer(Serializer):
    object = Constant("response.feedback")
    response_id = CharField()
    deleted = Constant(True)


class FeedbackViewSet(EndUserViewSet):
    tag, serializer_class = "Responses", FeedbackSerializer

    @operation("giveFeedback", request=NewFeedbackSerializer)
    @action(["post"], detail=False)
    def feedback(self, request: Request, response_id: str) -> Response:
        """Rate a response.

        A second rating replaces the first, with its comment.
        """
        given = NewFeedbackSerializer(data=request.data)
        given.is_valid(raise_exception=True)
        return self.answer(write(feedback.give, self.identity, response_id, **given.validated_data))

    @operation("getFeedback")
    @feedback.mapping.get
    def read_feedback(self, request: Request, response_id: str) -> Response:
        """Retrieve your rating of a response."""
        return self.answer(read(feedback.retrieve, self.identity, response_id))

    @operation("withdrawFeedback", responses={200: WithdrawnFeedbackSerializer})
    @feedback.mapping.delete
    def withdraw_feedback(self, request: Request, response_id: str) -> Response:
        """Withdraw your rating of a response."""
        write(feedback.withdraw, self.identity, response_id)
        purging.finish(None)
        return Response(WithdrawnFeedbackSerializer({"response_id": response_id}).data)
