"""Holds a run to the request's `tool_choice` and `max_tool_calls`."""

import copy
import inspect
from dataclasses import replace
from typing import Any, cast

from agents import (
    Agent,
    CodeInterpreterTool,
    FileSearchTool,
    Handoff,
    HostedMCPTool,
    ImageGenerationTool,
    ModelResponse,
    RunConfig,
    RunContextWrapper,
    ShellTool,
    Tool,
    ToolApprovalItem,
    ToolSearchTool,
    WebSearchTool,
    handoff,
)

from agenthost import Turn
from agenthost.adapters import ToolLimits, Unsupported, tool_choice
from agenthost.adapters.openai_agents.handoffs import ClientFunction
from agenthost.adapters.openai_agents.items import fields_of, hosted_call, name_of

_HOSTED = (WebSearchTool, FileSearchTool, CodeInterpreterTool, ImageGenerationTool, HostedMCPTool, ShellTool)
# The calls that the SDK runs here and lets a hook reject, and those that it runs whatever a hook says.
_REJECTABLE = ("function_call", "custom_tool_call", "shell_call", "apply_patch_call")
_UNSTOPPABLE = ("computer_call", "local_shell_call")


class Limits:
    """Offers the model only what is allowed, and rejects what it calls all the same."""

    def __init__(self, turn: Turn, paused_step: list[dict[str, Any]]) -> None:
        self._limits = ToolLimits(turn)
        self._mode, self._function = tool_choice(turn)
        self.active = self._limits.restricts or self._mode is not None
        # A paused run cannot be restored without these.
        self._paused_calls = {
            "hosted_mcp" if "server_label" in call else name_of(call) for call in paused_step
        }
        self._has_replied = False
        # By call id, what the model is told instead of a result.
        self.refused: dict[str, str] = {}

    def configured(self, config: RunConfig) -> RunConfig:
        """A call to a tool that is not on offer would end the run."""
        if not self._limits.restricts:
            return config

        def explain(failure: Any) -> Any:
            own = config.tool_error_formatter
            return self.refused.get(failure.call_id) or (own(failure) if own else None)

        return replace(config, tool_not_found_behavior="return_error_to_model", tool_error_formatter=explain)

    def impose_on(self, agent: Agent[Any], config: RunConfig) -> None:
        """`agent` is this turn's own copy. The SDK asks it for its tools before each call to the model."""
        all_tools, settings, resets = agent.get_all_tools, agent.model_settings, agent.reset_tool_choice
        own_choice, own_body = settings.resolve(config.model_settings).tool_choice, settings.extra_body
        every = [one if isinstance(one, Handoff) else handoff(one) for one in agent.handoffs]
        agent.handoffs = [self._limited(one) for one in every]

        async def offered(context: RunContextWrapper[Any]) -> list[Tool]:
            tools = await all_tools(context)
            allowed = [tool for tool in tools if self._allows(tool.name, tool)]
            names = [tool.name for tool in allowed] + [
                h.tool_name for h in every if self._allows(h.tool_name)
            ]
            choice = self._choice(names, own_choice)
            if choice == "none":
                allowed = tools  # Some services refuse a history with calls unless the request has tools.
            elif any(getattr(tool, "defer_loading", False) for tool in allowed):
                allowed += [tool for tool in tools if isinstance(tool, ToolSearchTool)]
            shown = [tool for tool in tools if tool in allowed or tool.name in self._paused_calls]
            settings.tool_choice = choice if shown or names else None
            agent.reset_tool_choice = resets and choice != "none"
            if self._limits.calls_left and any(isinstance(tool, _HOSTED) for tool in shown):
                settings.extra_body = {**cast(Any, own_body or {}), "max_tool_calls": self._limits.calls_left}
            return shown

        agent.get_all_tools = offered  # type: ignore[method-assign, assignment]

    def check(self, context: RunContextWrapper[Any], agent: Agent[Any], response: ModelResponse) -> None:
        """Between the model's reply and its tools. What cannot be rejected is counted first."""
        self._has_replied = True
        if not self._limits.restricts:
            return
        clients = {tool.name for tool in agent.tools if isinstance(tool, ClientFunction)}
        transfers = {one.tool_name for one in agent.handoffs if isinstance(one, Handoff)}
        offered = {name for name in transfers if self._offers(name)}
        rejectable: list[Any] = []
        for item in response.output:
            call = fields_of(item)
            if hosted_call(call):
                self._limits.refusal(name_of(call))  # It has run, so this only counts it.
            elif call["type"] in _UNSTOPPABLE or call.get("name") in offered:
                if self._limits.refusal(name_of(call)):
                    raise RuntimeError(f"The model called {name_of(call)}, which the request does not allow.")
            elif call["type"] in _REJECTABLE and name_of(call) not in clients:
                rejectable.append(item)
        for item in rejectable:
            name = name_of(call := fields_of(item))
            if refusal := self._limits.refusal(name):
                self.refused[call["call_id"]] = refusal
                context.reject_tool(ToolApprovalItem(agent, item, tool_name=name), rejection_message=refusal)

    def _choice(self, names: list[str], own: Any) -> Any:
        # Insisting on a tool at every step would never let the run end.
        if self._mode == "required" and not self._has_replied:
            if not any(self._function in (None, name) for name in names):
                raise Unsupported("tool_choice", "insists on a tool, and this agent has none that fits")
            return self._function or "required"
        if self._mode == "none" or not names:
            return "none"
        if self._mode == "auto":
            return "auto"
        return own if not self._limits.restricts or own in ("auto", "required", "none", *names) else None

    def _allows(self, name: str, tool: object = None) -> bool:
        return isinstance(tool, ClientFunction) or self._limits.allows(name)

    def _offers(self, name: str) -> bool:
        return self._allows(name) or name in self._paused_calls

    def _limited(self, original: Handoff[Any, Any]) -> Handoff[Any, Any]:
        async def is_enabled(context: RunContextWrapper[Any], agent: Any) -> bool:
            own = original.is_enabled
            enabled = self._offers(original.tool_name) and (own(context, agent) if callable(own) else own)
            return bool(await enabled if inspect.isawaitable(enabled) else enabled)

        limited = copy.copy(original)
        limited.is_enabled = is_enabled
        return limited
