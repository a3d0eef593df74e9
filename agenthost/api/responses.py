"""The routes for a stored response. api/turns.py has those that run or stream one."""

from asgiref.sync import async_to_sync
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from agenthost.api import delivery
from agenthost.api.queries import StreamQuery
from agenthost.api.schema import operation
from agenthost.api.serializers import (
    CompactionRequestSerializer,
    CompactionSerializer,
    DeletedSerializer,
    ItemSerializer,
    ResponseSerializer,
)
from agenthost.api.viewsets import EndUserViewSet, read, write
from agenthost.protocol import foreign_items
from agenthost.protocol.errors import ApiError
from agenthost.protocol.fields import Fields
from agenthost.protocol.request import parse_request
from agenthost.resources import compaction, purging, responses
from agenthost.runtime.routing import check_policy, choose_agent

RESPONSE_OR_STREAM = {(200, "application/json"): ResponseSerializer, (200, "text/event-stream"): dict}


class ResponseViewSet(EndUserViewSet):
    tag, lookup_field = "Responses", "response_id"
    serializer_class = ResponseSerializer

    @operation("getResponse", [StreamQuery], responses=RESPONSE_OR_STREAM)
    def retrieve(self, request: Request, response_id: str) -> Response:
        """Retrieve a response, or stream a background one."""
        return self.answer(read(responses.retrieve, self.identity, response_id))

    @operation("deleteResponse", responses={200: DeletedSerializer})
    def destroy(self, request: Request, response_id: str) -> Response:
        """Delete a response.

        Deleting the last one of a chain deletes its session.
        """
        purging.finish(write(responses.delete, self.identity, response_id))
        return Response(DeletedSerializer({"id": response_id, "object": "response"}).data)

    @operation("cancelResponse", request=None)
    @action(["post"], detail=True)
    def cancel(self, request: Request, response_id: str) -> Response:
        """Cancel a background response."""
        return self.answer(write(responses.cancel, self.identity, response_id))

    @operation("listInputItems", responses=ItemSerializer(many=True))
    @action(["get"], detail=True, serializer_class=ItemSerializer)
    def input_items(self, request: Request, response_id: str) -> Response:
        """List a response's inherited history and its own input."""
        return self.page(lambda page: read(responses.input_items, self.identity, response_id, page))

    @operation("compactResponse", request=CompactionRequestSerializer, responses={200: CompactionSerializer})
    @action(["post"], detail=False, serializer_class=CompactionSerializer)
    def compact(self, request: Request) -> Response:
        """Get one item that stands for a history in later requests.

        The agent is still shown the whole history.
        """
        values = dict(request.data)
        Fields(values).require("model", str)
        wanted = parse_request(values, delivery.from_headers(request._request))
        agent = async_to_sync(choose_agent)(self.identity, wanted)
        async_to_sync(check_policy)(self.identity, agent, wanted)
        inspection = async_to_sync(agent.inspection)()
        try:
            return self.answer(write(compaction.compact, self.identity, agent.name, inspection, wanted))
        except ApiError as error:
            raise foreign_items.as_sent(error, wanted.input) from None
