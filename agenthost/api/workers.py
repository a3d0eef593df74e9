"""The route /workers/status."""

from rest_framework.decorators import action
from rest_framework.fields import BooleanField
from rest_framework.request import Request
from rest_framework.response import Response

from agenthost.api.fields import Constant
from agenthost.api.schema import operation
from agenthost.api.serializers import Serializer
from agenthost.api.viewsets import EndUserViewSet, read
from agenthost.health import workers


class WorkersSerializer(Serializer):
    object = Constant("workers.status")
    alive = BooleanField(help_text="Whether any worker has sent a heartbeat lately.")


class WorkersViewSet(EndUserViewSet):
    tag, serializer_class = "Responses", WorkersSerializer

    @operation("getWorkersStatus")
    @action(["get"], detail=False)
    def status(self, request: Request) -> Response:
        """Learn whether a worker is there to run a background turn."""
        return self.answer({"alive": read(workers.survey).alive > 0})
