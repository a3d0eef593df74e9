"""The routes under /conversations."""

from collections.abc import Callable
from functools import partial
from typing import Any

from asgiref.sync import async_to_sync
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.serializers import BaseSerializer

from agenthost.api import serializers
from agenthost.api.queries import AgentQuery, DeletionQuery
from agenthost.api.schema import operation
from agenthost.api.serializers import (
    ConversationSerializer,
    ConversationSummarySerializer,
    DeletedSerializer,
    ItemSerializer,
)
from agenthost.api.viewsets import EndUserViewSet, Result, read, write
from agenthost.protocol import foreign_items
from agenthost.protocol.errors import ApiError
from agenthost.resources import conversations, listing, purging
from agenthost.runtime import access


class InConversation(EndUserViewSet):
    tag = "Conversations"

    @property
    def address(self) -> conversations.Address:
        agent = AgentQuery.of(self.request).get("agent")
        return conversations.Address(self.identity, self.kwargs["conversation_id"], agent)

    def body(self, serializer_class: type[BaseSerializer[Any]]) -> dict[str, Any]:
        serializer = serializer_class(data=self.request.data)
        serializer.is_valid(raise_exception=True)
        return dict(serializer.validated_data)

    def write_items(
        self, work: Callable[..., Result], where: object, serializer_class: type[BaseSerializer[Any]]
    ) -> Result:
        body = self.body(serializer_class)
        try:
            try:
                return write(work, where, **body)
            except access.Unasked as unasked:
                allowed = async_to_sync(access.ask)(self.identity, unasked.agent)
                return write(work, where, **body, allowed=allowed)
        except ApiError as error:
            raise foreign_items.as_sent(error, body["items"]) from None


class ConversationViewSet(InConversation):
    lookup_field = "conversation_id"

    def get_serializer_class(self) -> Any:
        return ConversationSummarySerializer if self.action == "list" else ConversationSerializer

    @operation("listConversations", [AgentQuery])
    def list(self, request: Request) -> Response:
        """List the caller's conversations by last activity."""
        agent = AgentQuery.of(request).get("agent")
        return self.page(partial(async_to_sync(listing.list_own), self.identity, agent))

    @operation(
        "createConversation",
        request=serializers.NewConversationSerializer,
        responses={200: ConversationSerializer},
    )
    def create(self, request: Request) -> Response:
        """Create a conversation.

        Optional, since one is also created when a turn first names it. Its first turn chooses its agent.
        """
        return self.answer(
            self.write_items(conversations.create, self.identity, serializers.NewConversationSerializer)
        )

    @operation("getConversation", [AgentQuery])
    def retrieve(self, request: Request, **_: str) -> Response:
        """Retrieve a conversation."""
        return self.answer(read(conversations.retrieve, self.address))

    @operation("updateConversation", [AgentQuery], serializers.NewMetadataSerializer)
    def update(self, request: Request, **_: str) -> Response:
        """Replace a conversation's metadata."""
        return self.answer(
            write(conversations.update, self.address, **self.body(serializers.NewMetadataSerializer))
        )

    @operation("deleteConversation", [DeletionQuery], responses={200: DeletedSerializer})
    def destroy(self, request: Request, conversation_id: str) -> Response:
        """Delete a conversation with its turns, state and checkpoints."""
        uploads = DeletionQuery.of(request)["uploads"]
        purging.finish(write(conversations.delete, self.address, uploads=uploads))
        return Response(DeletedSerializer({"id": conversation_id, "object": "conversation.deleted"}).data)


class ItemViewSet(InConversation):
    lookup_field, lookup_value_converter = "item_id", "path"
    serializer_class = ItemSerializer

    @operation("listConversationItems", [AgentQuery])
    def list(self, request: Request, **_: str) -> Response:
        """List a conversation's items."""
        return self.page(lambda page: read(conversations.list_items, self.address, page))

    @operation(
        "addConversationItems", [AgentQuery], serializers.NewItemsSerializer, {200: ItemSerializer(many=True)}
    )
    def create(self, request: Request, **_: str) -> Response:
        """Add items without running the agent."""
        return self.get_paginated_response(
            self.write_items(conversations.add_items, self.address, serializers.NewItemsSerializer)
        )

    @operation("getConversationItem", [AgentQuery])
    def retrieve(self, request: Request, item_id: str, **_: str) -> Response:
        """Retrieve an item."""
        return self.answer(read(conversations.retrieve_item, self.address, item_id))

    @operation("deleteConversationItem", [AgentQuery], responses={200: ConversationSerializer})
    def destroy(self, request: Request, item_id: str, **_: str) -> Response:
        """Delete an item, and return its conversation."""
        conversation = write(conversations.delete_item, self.address, item_id)
        purging.finish(None)
        return Response(ConversationSerializer(conversation).data)
