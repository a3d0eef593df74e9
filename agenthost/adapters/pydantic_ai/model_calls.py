"""Records each attempt at a model call as a step."""

from dataclasses import dataclass
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.messages import ModelResponse, SystemPromptPart
from pydantic_ai.models import ModelRequestContext

from agenthost import ModelCall, Turn
from agenthost.adapters import instructions_of
from agenthost.adapters.pydantic_ai.stream import usage_of


@dataclass
class ModelCalls(AbstractCapability[Any]):
    """For one run. Its hooks are the last before a model and the first after it."""

    turn: Turn
    call: ModelCall | None = None

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        parts = (part for message in request_context.messages for part in message.parts)
        texts = [part.content for part in parts if isinstance(part, SystemPromptPart)]
        texts += [part.content for part in request_context.model_request_parameters.instruction_parts or ()]
        self._end(error="Pydantic AI gave this attempt up, and made another.")
        self.call = self.turn.model_call(
            str(request_context.model.model_name), instructions=instructions_of(*texts)
        )
        return request_context

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        self._end(usage=usage_of(response.usage), model=response.model_name)
        return response

    async def on_model_request_error(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, error: Exception
    ) -> ModelResponse:
        self._end(error=error)
        raise error

    async def on_run_error(self, ctx: RunContext[Any], *, error: BaseException) -> Any:
        """A stream that breaks off raises where it is read, and passes no other hook."""
        self._end(error=error)
        raise error

    def _end(self, **ending: Any) -> None:
        if self.call:
            self.call.end(**ending)
