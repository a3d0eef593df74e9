"""The routes under /models."""

from asgiref.sync import async_to_sync
from rest_framework.request import Request
from rest_framework.response import Response

from agenthost.agents import registry
from agenthost.api.pagination import WholeList
from agenthost.api.schema import operation
from agenthost.api.serializers import ModelSerializer
from agenthost.api.viewsets import EndUserViewSet
from agenthost.runtime import access
from agenthost.runtime.callers import unknown_agent


class AgentViewSet(EndUserViewSet):
    tag, lookup_field = "Models", "model"
    serializer_class, pagination_class = ModelSerializer, WholeList
    # Gateways and chat front ends list models before anyone has signed in.
    needs_user = False

    @operation("listModels")
    def list(self, request: Request) -> Response:
        """List the agents that the caller may use."""
        return self.page(async_to_sync(access.usable)(self.identity, list(registry.agents.values())))

    @operation("getModel")
    def retrieve(self, request: Request, model: str) -> Response:
        """Retrieve an agent."""
        named = [registry.agents[model]] if model in registry.agents else []
        if not async_to_sync(access.usable)(self.identity, named):
            raise unknown_agent("model")
        return self.answer(registry.agents[model])
