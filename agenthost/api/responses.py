"""The routes for a stored response. api/turns.py has those that run or stream one."""

from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from agenthost.api.queries import StreamQuery
from agenthost.api.schema import operation
from agenthost.api.serializers import DeletedSerializer, ItemSerializer, ResponseSerializer
from agenthost.api.viewsets import EndUserViewSet, read, write
from agenthost.resources import purging, responses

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
