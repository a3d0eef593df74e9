"""The routes under /conversations."""

from django.http import HttpRequest, HttpResponse

from agenthost.agents.turn import Identity
from agenthost.api.base import AsyncView, page_of, parsed_body, query_text
from agenthost.api.rendering import json_response
from agenthost.protocol.errors import invalid
from agenthost.protocol.fields import Fields
from agenthost.protocol.items import Item
from agenthost.protocol.parse_items import parse_items
from agenthost.protocol.request import parse_metadata
from agenthost.resources import conversations, listing
from agenthost.resources.purging import purge
from agenthost.runtime.supervisor import supervisor
from sessions_app import db

ITEMS_PER_CALL = 20


class Conversations(AsyncView):
    async def get(self, request: HttpRequest, identity: Identity) -> HttpResponse:
        """List the caller's conversations by last activity."""
        agent, page = query_text(request, "agent"), page_of(request)
        return json_response(await listing.list_own(identity, agent, page))

    async def post(self, request: HttpRequest, identity: Identity) -> HttpResponse:
        """Create a conversation. Its first turn chooses its agent."""
        metadata, items = await parsed_body(request, lambda body: (parse_metadata(body), _items(body)))
        return json_response(await db.write(conversations.create, identity, metadata, items))


class ConversationDetail(AsyncView):
    async def get(self, request: HttpRequest, identity: Identity, conversation_id: str) -> HttpResponse:
        """Retrieve a conversation."""
        return json_response(
            await db.read(conversations.retrieve, _address(request, identity, conversation_id))
        )

    async def post(self, request: HttpRequest, identity: Identity, conversation_id: str) -> HttpResponse:
        """Replace a conversation's metadata."""
        address, body = (
            _address(request, identity, conversation_id),
            await parsed_body(request, lambda body: body),
        )
        if "metadata" not in body.values:
            body.require("metadata")
        return json_response(await db.write(conversations.update, address, parse_metadata(body)))

    async def delete(self, request: HttpRequest, identity: Identity, conversation_id: str) -> HttpResponse:
        """Delete a conversation with all of its turns, state and checkpoints."""
        hidden = await db.write(conversations.delete, _address(request, identity, conversation_id))
        await supervisor().gate.catch_up()
        await purge(*hidden)
        return json_response({"id": conversation_id, "object": "conversation.deleted", "deleted": True})


class ConversationItems(AsyncView):
    async def get(self, request: HttpRequest, identity: Identity, conversation_id: str) -> HttpResponse:
        """List a conversation's items."""
        address = _address(request, identity, conversation_id)
        return json_response(await db.read(conversations.list_items, address, page_of(request)))

    async def post(self, request: HttpRequest, identity: Identity, conversation_id: str) -> HttpResponse:
        """Add items without running the agent."""
        address = _address(request, identity, conversation_id)
        if not (items := await parsed_body(request, _items)):
            raise invalid("items", "must hold at least one item")
        return json_response(await db.write(conversations.add_items, address, items))


class ConversationItem(AsyncView):
    async def get(
        self, request: HttpRequest, identity: Identity, conversation_id: str, item_id: str
    ) -> HttpResponse:
        """Retrieve an item."""
        address = _address(request, identity, conversation_id)
        return json_response(await db.read(conversations.retrieve_item, address, item_id))

    async def delete(
        self, request: HttpRequest, identity: Identity, conversation_id: str, item_id: str
    ) -> HttpResponse:
        """Delete an item, and return its conversation."""
        address = _address(request, identity, conversation_id)
        conversation = await db.write(conversations.delete_item, address, item_id)
        await supervisor().gate.catch_up()
        return json_response(conversation)


def _items(body: Fields) -> list[Item]:
    return parse_items(body, "items", ITEMS_PER_CALL)


def _address(request: HttpRequest, identity: Identity, key: str) -> conversations.Address:
    return conversations.Address(identity, key, query_text(request, "agent"))
