"""Asks a model for its whole reply at once, where a stream would fail or skip the author's check."""

from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager

from pydantic_ai.messages import ModelMessage
from pydantic_ai.models import CompletedStreamedResponse, Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings

from agenthost.adapters.pydantic_ai import private


def must_not_stream(model: Model) -> bool:
    match model:
        case FallbackModel():
            return private.judges_responses(model) or any(map(must_not_stream, model.models))
        case WrapperModel():
            return must_not_stream(model.wrapped)
        case FunctionModel():
            return model.stream_function is None
    return type(model).request_stream is Model.request_stream


class WholeReplies(WrapperModel):
    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: object = None,
    ) -> AsyncGenerator[StreamedResponse]:
        response = await self.request(messages, model_settings, model_request_parameters)
        yield CompletedStreamedResponse(
            response, model_request_parameters=model_request_parameters, replay_events=True
        )
