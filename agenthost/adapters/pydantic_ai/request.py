"""What one request changes about a run: model settings, output type and the client's functions."""

from dataclasses import dataclass, replace
from types import UnionType
from typing import Any, Union, cast, get_args, get_origin

from pydantic_ai import (
    DeferredToolRequests,
    ExternalToolset,
    NativeOutput,
    PromptedOutput,
    RunContext,
    StructuredDict,
    ToolDefinition,
)
from pydantic_ai.agent import AbstractAgent, WrapperAgent
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import ModelMessage
from pydantic_ai.models import Model, ModelRequestContext
from pydantic_ai.settings import ModelSettings
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset

from agenthost import Turn
from agenthost.adapters import client_functions, present, requested_schema, tool_choice
from agenthost.adapters.pydantic_ai import private
from agenthost.adapters.pydantic_ai.messages import without_downloads

_SAME_NAMES = ("temperature", "top_p", "presence_penalty", "frequency_penalty", "parallel_tool_calls")
_REPLACING_HOOKS = [
    f"{when}_{what}"
    for when in ("after", "wrap")
    for what in ("run", "model_request", "output_validate", "output_process")
] + ["before_output_validate", "before_output_process"]


def unwrapped(agent: AbstractAgent[Any, Any]) -> Any:
    return unwrapped(agent.wrapped) if isinstance(agent, WrapperAgent) else agent


@dataclass(frozen=True)
class Reply:
    """How a run may end."""

    # None leaves the agent's own in force.
    output_type: list[Any] | None
    # False if the model's text is still to be parsed or validated.
    streams: bool
    # True if the author's code may yet refuse or replace what the model says.
    guarded: bool
    can_pause: bool


def reply_for(turn: Turn, agent: AbstractAgent[Any, Any]) -> Reply:
    own = _flattened(agent.output_type)
    types = [kind for kind in own if kind is not DeferredToolRequests]
    # Pydantic AI refuses another output type for an agent with validators.
    if private.has_output_validators(unwrapped(agent)):
        return Reply(None, streams=False, guarded=True, can_pause=DeferredToolRequests in own)
    if types == [str] and (wanted := requested_schema(turn)):
        types = [_requested_type(wanted, agent.model)]
    capabilities: list[Any] = []
    agent.root_capability.apply(capabilities.append)
    guarded = any(_has_hook(capability, hook) for capability in capabilities for hook in _REPLACING_HOOKS)
    return Reply(
        [*types, DeferredToolRequests], streams=str in types and not guarded, guarded=guarded, can_pause=True
    )


def _has_hook(capability: Any, hook: str) -> bool:
    module = str(getattr(getattr(capability, hook), "__module__", ""))
    return private.has_registered_hook(capability, hook) or module.partition(".")[0] != "pydantic_ai"


def model_settings(turn: Turn, context: RunContext[Any], *, may_store: bool) -> ModelSettings:
    """The request's options for one step of the run, to lay over the agent's own."""
    options = turn.options
    reasoning = options.get("reasoning", {})
    mode, function = tool_choice(turn)
    # Insisting on a tool at every step would never let the run end.
    first_step = context.usage.requests == 0
    settings = present(
        **{name: options.get(name) for name in _SAME_NAMES},
        max_tokens=options.get("max_output_tokens"),
        tool_choice=([function] if function else mode) if first_step or mode == "none" else None,
        thinking=False if reasoning.get("effort") == "none" else reasoning.get("effort"),
        openai_reasoning_summary=reasoning.get("summary"),
        openai_text_verbosity=options.get("text", {}).get("verbosity"),
        openai_truncation=options.get("truncation"),
        openai_store=None if may_store else False,
    )
    return cast(ModelSettings, settings)


@dataclass
class HostCapability(AbstractCapability[Any]):
    """The parts of hosting that have to happen inside the run."""

    turn: Turn
    can_pause: bool
    # Messages to show after the results of a paused run's calls.
    afterwards: list[ModelMessage]

    async def before_run(self, ctx: RunContext[Any]) -> None:
        ctx.enqueue(*self.afterwards)

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any] | None:
        definitions = [
            ToolDefinition(
                name=function["name"],
                description=function["description"],
                parameters_json_schema=function["parameters"],
                strict=function["strict"],
            )
            for function in client_functions(self.turn)
        ]
        return (
            _WithClientFunctions(toolset, self.turn, definitions) if definitions and self.can_pause else None
        )

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        return replace(
            request_context, messages=without_downloads(request_context.messages, request_context.model)
        )


@dataclass
class _WithClientFunctions(WrapperToolset[Any]):
    """As a toolset of their own, they would fail the run if one had the name of the agent's own tool."""

    turn: Turn
    definitions: list[ToolDefinition]

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        own = await super().get_tools(ctx)
        self.turn.refuse_forcing(name for name, tool in own.items() if tool.tool_def.kind != "external")
        return await ExternalToolset(self.definitions).get_tools(ctx) | own


def _flattened(output_type: Any) -> list[Any]:
    if isinstance(output_type, list | tuple):
        return [kind for member in output_type for kind in _flattened(member)]
    is_union = get_origin(output_type) in (Union, UnionType)
    return list(get_args(output_type)) if is_union else [output_type]


def _requested_type(wanted: dict[str, Any], model: object) -> Any:
    shape = StructuredDict(wanted["schema"], wanted["name"], wanted["description"])
    native = isinstance(model, Model) and model.profile.get("supports_json_schema_output")
    if native and wanted["type"] == "json_schema":
        return NativeOutput(shape, strict=wanted["strict"])
    return PromptedOutput(shape)
