"""The routes under /conversations/{id}/turns."""

from rest_framework.decorators import action
from rest_framework.fields import BooleanField, CharField, ChoiceField, DictField
from rest_framework.request import Request
from rest_framework.response import Response

from agenthost.api.approvals import OwnApprovalSerializer
from agenthost.api.conversations import InConversation
from agenthost.api.fields import Constant, UnixTime
from agenthost.api.queries import AgentQuery
from agenthost.api.schema import operation
from agenthost.api.serializers import ConversationSerializer, ItemSerializer, Serializer
from agenthost.api.viewsets import read, write
from agenthost.resources import conversation_turns
from sessions_app.models import Action, Feedback, Turn


class PauseSerializer(OwnApprovalSerializer):
    """An approval, or a question under its `call_id`."""

    outcome = ChoiceField(
        [*Action.Outcome.values, "not_run"],
        allow_null=True,
        help_text="Of the approved tool, once it is known.",
    )


class OwnRatingSerializer(Serializer):
    rating = ChoiceField(Feedback.Rating.values)
    comment = CharField(allow_null=True)


class ConversationTurnSerializer(Serializer):
    id = CharField(help_text="Of its response.")
    object = Constant("conversation.turn")
    created_at = UnixTime()
    status = ChoiceField(Turn.Status.values)
    background = BooleanField()
    ran = BooleanField(help_text="False for items that were added without the agent. They have no response.")
    input = ItemSerializer(many=True)
    output = ItemSerializer(many=True, help_text="Empty until it has ended, and then as far as it got.")
    error = DictField(allow_null=True)
    incomplete_details = DictField(allow_null=True)
    pauses = PauseSerializer(many=True, help_text="What it asked, and what has become of each since.")
    has_effects = BooleanField(help_text="Whether a tool that is not repeatable is on record as started.")
    can_undo = BooleanField()
    feedback = OwnRatingSerializer(allow_null=True)


class TurnViewSet(InConversation):
    lookup_field, serializer_class = "turn_id", ConversationTurnSerializer

    @operation("listConversationTurns", [AgentQuery])
    def list(self, request: Request, **_: str) -> Response:
        """List a conversation's turns.

        Unlike its items, they include those that are running, have failed or were cancelled.
        """
        return self.page(lambda page: read(conversation_turns.list_turns, self.address, page))

    @operation("undoConversationTurn", [AgentQuery], None, {200: ConversationSerializer})
    @action(["post"], detail=True, serializer_class=ConversationSerializer)
    def undo(self, request: Request, turn_id: str, **_: str) -> Response:
        """Take a turn and all later ones out of the conversation.

        It goes on from the history and state before them. They stay stored, as a branch.
        """
        return self.answer(write(conversation_turns.undo, self.address, turn_id))
