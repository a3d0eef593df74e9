"""Holds a run to the request's `tool_choice` and `max_tool_calls`."""

from dataclasses import dataclass, field, replace
from typing import Any, cast

from pydantic_ai import RunContext, ToolDefinition
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.messages import ModelResponse, NativeToolCallPart, ToolCallPart
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.settings import ModelSettings, ToolOrOutput

from agenthost import Turn
from agenthost.adapters import ToolLimits, Unsupported, tool_choice
from agenthost.adapters.pydantic_ai.fields import is_a

# The run fails after so many refused steps, since the author may have lifted the limit on requests.
MAX_REFUSED_STEPS = 10


def limits_for(turn: Turn, functions: list[dict[str, Any]]) -> list[AbstractCapability[Any]]:
    limits, (mode, function) = ToolLimits(turn), tool_choice(turn)
    names = {function["name"] for function in functions}
    return [_Limits(limits, mode, function, names)] if limits.restricts or mode else []


@dataclass
class _Limits(AbstractCapability[Any]):
    limits: ToolLimits
    mode: str | None
    function: str | None
    client_functions: set[str]
    refused_steps: set[int] = field(default_factory=set)

    def get_ordering(self) -> CapabilityOrdering:
        """Or the author's hook could skip this one."""
        return CapabilityOrdering(position="outermost")

    async def wrap_tool_validate(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: Any, handler: Any
    ) -> Any:
        """Validation comes before a tool asks for approval."""
        exempt = ctx.tool_call_approved or self._is_the_clients(tool_def)
        if not exempt and (refusal := self.limits.refusal(call.tool_name)):
            self.refused_steps.add(ctx.run_step)
            raise ToolFailed(refusal)
        return await handler(args)

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        if len(self.refused_steps) >= MAX_REFUSED_STEPS:
            raise RuntimeError("The model keeps calling tools that the request does not allow.")
        parameters = request_context.model_request_parameters
        settings: dict[str, Any] = dict(request_context.model_settings or {})
        # Insisting on a tool at every step would never let the run end.
        insists = self.mode == "required" and ctx.usage.requests == 0
        if choice := self._choice(parameters.function_tools, settings.get("tool_choice"), insists=insists):
            settings["tool_choice"] = choice
        native = [tool for tool in parameters.native_tools if self.limits.allows(tool.kind)]
        # These have no name by which a request could allow them.
        if not self.limits.allows(""):
            settings.pop("openai_native_tools", None)
        if (native or settings.get("openai_native_tools")) and self.limits.calls_left is not None:
            if not is_a(request_context.model, "OpenAIResponsesModel"):
                raise Unsupported("max_tool_calls", "cannot limit the tools that this agent's model runs")
            settings["extra_body"] = {
                **settings.get("extra_body", {}),
                "max_tool_calls": self.limits.calls_left,
            }
        return replace(
            request_context,
            model_settings=cast(ModelSettings, settings),
            model_request_parameters=replace(parameters, native_tools=native),
        )

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        for part in response.parts:
            if isinstance(part, NativeToolCallPart):
                self.limits.refusal(part.tool_name)  # It has run, so this only counts it.
        return response

    def _choice(self, tools: list[ToolDefinition], own: Any, *, insists: bool) -> Any:
        allowed = [tool.name for tool in tools if self._is_the_clients(tool) or self.limits.allows(tool.name)]
        if insists:
            chosen = [name for name in allowed if self.function in (None, name)]
            if not chosen:
                raise Unsupported("tool_choice", "insists on a tool, and this agent has none that fits")
            return chosen if self.function or len(chosen) < len(tools) else "required"
        if self.mode == "none":
            return "none"
        if len(allowed) < len(tools) and own != "none":
            return ToolOrOutput(function_tools=allowed)
        return "auto" if self.mode == "auto" else None

    def _is_the_clients(self, tool: ToolDefinition) -> bool:
        return tool.kind == "external" and tool.name in self.client_functions
