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
    UserError,
)
from pydantic_ai.agent import AbstractAgent, WrapperAgent
from pydantic_ai.capabilities import AbstractCapability, CombinedCapability, WrapperCapability
from pydantic_ai.messages import ModelMessage, ModelResponse, UserPromptPart
from pydantic_ai.models import Model, ModelRequestContext, infer_model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.settings import ModelSettings
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset

from agenthost import Turn
from agenthost.adapters import Unsupported, present, requested_schema
from agenthost.adapters.pydantic_ai import private
from agenthost.adapters.pydantic_ai.messages import as_it_can_take
from agenthost.adapters.pydantic_ai.whole_replies import WholeReplies, must_not_stream

_SAME_NAMES = ("temperature", "top_p", "presence_penalty", "frequency_penalty", "parallel_tool_calls")
_REPLACING_HOOKS = [
    f"{when}_{what}"
    for when in ("after", "wrap")
    for what in ("run", "model_request", "output_validate", "output_process")
] + ["before_output_validate", "before_output_process"]


def unwrapped(agent: AbstractAgent[Any, Any]) -> Any:
    return unwrapped(agent.wrapped) if isinstance(agent, WrapperAgent) else agent


def known_model(agent: AbstractAgent[Any, Any]) -> Model | None:
    """The one model that serves the agent, or None if only a run can tell."""
    try:
        model = agent.model and infer_model(agent.model)
    except (UserError, ImportError):
        return None
    return model if isinstance(model, Model) and not isinstance(model, FallbackModel) else None


@dataclass
class Reply:
    """How a run may end."""

    # None leaves the agent's own in force.
    output_type: list[Any] | None
    # False if the model's text is still to be parsed.
    is_text: bool
    # True if the author's code may yet refuse or replace what the model says. The run sets it.
    guarded: bool

    @property
    def streams(self) -> bool:
        return self.is_text and not self.guarded


def can_pause(agent: AbstractAgent[Any, Any]) -> bool:
    return not _is_validated(agent) or DeferredToolRequests in flattened(agent.output_type)


def takes_schema(agent: AbstractAgent[Any, Any]) -> bool:
    return _own_types(agent) == [str] and not _is_validated(agent)


def reply_for(turn: Turn, agent: AbstractAgent[Any, Any]) -> Reply:
    if _is_validated(agent):
        return Reply(None, is_text=False, guarded=True)
    types = _own_types(agent)
    if wanted := requested_schema(turn):
        types = [_requested_type(wanted, agent)]
    return Reply([*types, DeferredToolRequests], is_text=str in types, guarded=False)


def _own_types(agent: AbstractAgent[Any, Any]) -> list[Any]:
    return [kind for kind in flattened(agent.output_type) if kind is not DeferredToolRequests]


def _is_validated(agent: AbstractAgent[Any, Any]) -> bool:
    """Pydantic AI refuses another output type for such an agent."""
    return private.has_output_validators(unwrapped(agent))


def filters_results(agent: AbstractAgent[Any, Any]) -> bool:
    """Whether a hook or a toolset of the author's stands between a tool and the model."""
    hooks = ("after_tool_execute", "wrap_tool_execute", "get_wrapper_toolset")
    return any(_has_hook(agent.root_capability, hook) for hook in hooks) or any(map(_wraps, agent.toolsets))


def _wraps(toolset: AbstractToolset[Any]) -> bool:
    if not type(toolset).call_tool.__module__.startswith("pydantic_ai."):
        return True
    inner = [toolset.wrapped] if isinstance(toolset, WrapperToolset) else getattr(toolset, "toolsets", ())
    return any(map(_wraps, inner))


def _has_hook(capability: Any, hook: str) -> bool:
    if isinstance(capability, CombinedCapability):
        return any(_has_hook(member, hook) for member in capability.capabilities)
    if isinstance(capability, WrapperCapability) and _has_hook(capability.wrapped, hook):
        return True
    module = str(getattr(getattr(capability, hook), "__module__", ""))
    is_the_authors = module.partition(".")[0] not in ("pydantic_ai", "agenthost")
    return is_the_authors or private.has_registered_hook(capability, hook)


def model_settings(turn: Turn, context: RunContext[Any], *, may_store: bool) -> ModelSettings:
    """The request's options for one step of the run, to lay over the agent's own."""
    options = turn.options
    reasoning = options.get("reasoning", {})
    # The agent's own setting for OpenAI would count for more than `thinking`.
    has_own_effort = "openai_reasoning_effort" in (context.model_settings or {})
    settings = present(
        **{name: options.get(name) for name in _SAME_NAMES},
        max_tokens=options.get("max_output_tokens"),
        thinking=False if reasoning.get("effort") == "none" else reasoning.get("effort"),
        openai_reasoning_effort=reasoning.get("effort") if has_own_effort else None,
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
    reply: Reply
    # The client's, if the agent can wait for them.
    functions: list[dict[str, Any]]
    # Messages to show after the results of a paused run's calls.
    afterwards: list[ModelMessage]

    async def before_run(self, ctx: RunContext[Any]) -> None:
        ctx.enqueue(*self.afterwards)
        self._look_for_hooks(ctx)

    def _look_for_hooks(self, ctx: RunContext[Any]) -> None:
        """A function may make the capabilities for each run, or for each step."""
        self.reply.guarded |= any(_has_hook(ctx.root_capability, hook) for hook in _REPLACING_HOOKS)

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any] | None:
        definitions = [
            ToolDefinition(
                name=function["name"],
                description=function["description"],
                parameters_json_schema=function["parameters"],
                strict=function["strict"],
            )
            for function in self.functions
        ]
        return _WithClientFunctions(toolset, self.turn, definitions) if definitions else None

    def get_wrapper_model(self, model: Model) -> Model | None:
        return WholeReplies(model) if must_not_stream(model) else None

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        self._look_for_hooks(ctx)
        messages, model = request_context.messages, request_context.model
        settings: dict[str, Any] = dict(request_context.model_settings or {})
        if model.system == "anthropic" and _answers_a_rebuilt_call(messages):
            # With thinking on, Anthropic wants the signed thought that led to the call.
            settings["thinking"] = False
            if settings.get("anthropic_thinking", {}).get("type") == "enabled":
                settings["anthropic_thinking"] = {"type": "disabled"}
        return replace(
            request_context,
            messages=as_it_can_take(messages, model),
            model_settings=cast(ModelSettings, settings),
        )


def _answers_a_rebuilt_call(messages: list[ModelMessage]) -> bool:
    """Whether a call since the user last spoke was made from the host's items, which name no model."""
    for message in reversed(messages):
        if isinstance(message, ModelResponse):
            if message.tool_calls and message.model_name is None:
                return True
        elif any(isinstance(part, UserPromptPart) for part in message.parts):
            break
    return False


@dataclass
class _WithClientFunctions(WrapperToolset[Any]):
    """As a toolset of their own, they would fail the run if one had the name of the agent's own tool."""

    turn: Turn
    definitions: list[ToolDefinition]

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        own = await super().get_tools(ctx)
        self.turn.refuse_forcing(name for name, tool in own.items() if tool.tool_def.kind != "external")
        return await ExternalToolset(self.definitions).get_tools(ctx) | own


def flattened(output_type: Any) -> list[Any]:
    if isinstance(output_type, list | tuple):
        return [kind for member in output_type for kind in flattened(member)]
    is_union = get_origin(output_type) in (Union, UnionType)
    return list(get_args(output_type)) if is_union else [output_type]


def _requested_type(wanted: dict[str, Any], agent: AbstractAgent[Any, Any]) -> Any:
    try:
        shape = StructuredDict(wanted["schema"], wanted["name"], wanted["description"])
    except UserError as error:
        raise Unsupported("text.format", "must describe an object, without recursion") from error
    model = known_model(agent)
    if model and model.profile.get("supports_json_schema_output") and wanted["type"] == "json_schema":
        return NativeOutput(shape, strict=wanted["strict"])
    return PromptedOutput(shape)
