"""Applies a request to the model calls that a graph makes."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn

from langchain_core.messages import BaseMessage, HumanMessage, convert_to_messages
from langchain_core.prompt_values import PromptValue
from langchain_core.runnables import ensure_config
from langgraph.config import get_config
from langgraph.constants import TAG_NOSTREAM

from agenthost import Turn
from agenthost.adapters import Unsupported, client_functions, json_text, requested_schema, tool_choice
from agenthost.adapters.langgraph import messages, private, providers
from agenthost.adapters.langgraph.abilities import Abilities
from agenthost.adapters.langgraph.limits import Limits, without_calls
from agenthost.adapters.langgraph.providers import Settings

# What `with_structured_output` binds.
_STRUCTURED = "ls_structured_output_format"


@dataclass
class ModelCall:
    """What to send. `accept` gives the reply for the graph, or None if the model must be asked again."""

    input: Any
    settings: Settings
    # Set if this is a call that a tool may be forced in.
    steering: "Steering | None" = None
    limits: Limits | None = None
    output_tools: Collection[str] = ()

    @property
    def needs_whole_reply(self) -> bool:
        return self.limits is not None

    def accept(self, reply: Any) -> Any:
        self.finish()
        if not self.limits or not (refusals := self.limits.refusals(reply, self.output_tools)):
            return reply
        if len(refusals) < len(reply.tool_calls):
            return without_calls(reply, {one.tool_call_id for one in refusals})
        self.limits.count_refusal()
        malformed = {call["id"] for call in reply.invalid_tool_calls}
        reply = without_calls(reply, malformed).model_copy(update={"invalid_tool_calls": []})
        self.input = [*self.input, reply, *refusals]
        return None

    def finish(self) -> None:
        if self.steering:
            self.steering.must_call = False


class Steering:
    """One turn's. Every model call gets the instructions, and those that make the reply get the settings."""

    def __init__(self, turn: Turn, abilities: Abilities, old_instructions: str | None) -> None:
        self.turn, self._abilities = turn, abilities
        self.own_tools = set(abilities.tools)
        # The names whose results add nothing to the action record.
        self.unrecorded = set(abilities.tools)
        self.limits = Limits(turn, self.own_tools, self._fail)
        # Kept, since middleware that retries would turn the exception into a reply.
        self.refusal: Unsupported | None = None
        # A tool is forced only in the first call, or the graph would never end.
        self.must_call = tool_choice(turn)[0] == "required"
        self._stale = {messages.INSTRUCTIONS_ID, old_instructions} - {None}
        self._has_format = False
        asked = turn.tools or turn.options.keys() - {"metadata"}
        # The author's own code answers for any other field that reaches the turn.
        self._applies = abilities.applies if asked else frozenset()
        self.offers_functions = bool(turn.tools) and "tools" in self._applies

    def model_call(self, model: Any, given: Any, config: Any, settings: Settings) -> ModelCall:
        task = _task()
        agent = private.agent_call() if task.rpartition("|")[2].startswith("model:") else None
        if not task or (agent is None and self._abilities.is_middleware(task)):
            return ModelCall(given, settings)
        hidden = agent is None and TAG_NOSTREAM in ensure_config(config).get("tags", ())
        given = messages.with_malformed_calls_answered(_as_messages(given))
        call = ModelCall(self._with_system_text(model, given), settings)
        call.output_tools = agent.output_tools if agent else ()
        self.unrecorded.update(call.output_tools)
        with self._remembering():
            providers.check_content(model, settings, call.input)
            call.input = providers.with_files_as_text(model, settings, call.input)
            if (limit := self.turn.options.get("max_output_tokens")) and self._takes(
                model, task, "max_output_tokens"
            ):
                call.settings = providers.with_token_limit(model, settings, limit)
            if _STRUCTURED in settings and agent is None:
                self._has_format = self._has_format or self._is_requested_format(settings)
                return call
            answers = not hidden and self._abilities.answers(task)
            if answers:
                self._offer_functions(model, call)
            if self.limits.restricts and self.limits.field in self._applies:
                self._limit_tools(model, call)
            if answers:
                self._constrain(model, task, call, agent)
            elif self.must_call and not self._abilities.knows_reply:
                self._force_if_offered(model, call)
        return call

    def check_applied(self) -> None:
        """For a graph that came to its end with no call that could take these."""
        if requested_schema(self.turn) and "text.format" in self._applies and not self._has_format:
            self._fail("text.format", "could not be applied, since no model call of this graph took it")
        if self.must_call and "tool_choice" in self._applies:
            self._fail("tool_choice", "could not be applied, since no model call of this graph took it")

    def _with_system_text(self, model: Any, given: list[BaseMessage]) -> list[BaseMessage]:
        kept = [one for one in given if one.id not in self._stale]
        first = []
        if not providers.is_openai(model):
            # Other services take system text only at the start.
            first = [one for one in kept if one.type == "system" and messages.is_item(one)]
            kept = [one for one in kept if one.type != "system" or not messages.is_item(one)]
        start = next((n for n, one in enumerate(kept) if one.type != "system" or messages.is_item(one)), None)
        own, rest = (kept, []) if start is None else (kept[:start], kept[start:])
        wanted = self.turn.instructions
        # The author may have put them into a prompt already.
        if wanted and not any(f"\n{wanted}\n" in f"\n{one.text}\n" for one in own):
            own.append(messages.instructions(wanted))
        return own + first + rest

    def _offer_functions(self, model: Any, call: ModelCall) -> None:
        bound = call.settings.get("tools") or []
        names = set(map(providers.name_of, bound))
        self.turn.refuse_forcing(names)
        if self.offers_functions and providers.is_known(model):
            self.own_tools |= names
            added = [
                providers.as_tool(model, f) for f in client_functions(self.turn) if f["name"] not in names
            ]
            call.settings = call.settings | ({"tools": [*bound, *added]} if added else {})

    def _limit_tools(self, model: Any, call: ModelCall) -> None:
        call.limits, bound = self.limits, call.settings.get("tools") or []
        names = {name for name in map(providers.name_of, bound) if self.limits.allows(name)}
        allowed = [tool for tool in bound if providers.name_of(tool) in {*names, *call.output_tools}]
        if "max_tool_calls" in self.turn.options and any(map(providers.runs_at_provider, allowed)):
            self._fail("max_tool_calls", "cannot limit the tools that this agent's model service runs")
        if len(allowed) == len(bound) or not providers.is_known(model):
            return
        if allowed:
            mode = "required" if call.output_tools else "auto"
            call.settings = providers.with_choice(model, call.settings | {"tools": allowed}, mode)
        else:
            call.settings = providers.with_choice(model, call.settings, "none")

    def _constrain(self, model: Any, task: str, call: ModelCall, agent: private.AgentCall | None) -> None:
        call.steering = self
        if self.must_call and self._takes(model, task, "tool_choice"):
            call.settings = self._forcing(model, call.settings)
        if requested_schema(self.turn) and self._takes(model, task, "text.format"):
            if agent and agent.has_response_format:
                self._fail("text.format", "cannot be applied, since this agent has a format of its own")
            call.settings, self._has_format = providers.with_format(model, call.settings, self.turn), True
        if providers.is_known(model):
            call.settings = providers.with_hints(model, call.settings, self.turn, self._applies)

    def _force_if_offered(self, model: Any, call: ModelCall) -> None:
        """Of several nodes, the first whose model has the tool is made to call it."""
        names = set(map(providers.name_of, call.settings.get("tools") or []))
        self.turn.refuse_forcing(names)
        has_it = any(tool_choice(self.turn)[1] in (None, one) and self.limits.allows(one) for one in names)
        if has_it and "tool_choice" in self._applies and providers.is_known(model):
            call.settings, call.steering = self._forcing(model, call.settings), self

    def _takes(self, model: Any, task: str, field: str) -> bool:
        """Whether this call is the one to apply the field to. If so, its model has to be able to."""
        if field not in self._applies or not self._abilities.answers(task):
            return False
        if not providers.is_known(model):
            self._fail(field, "cannot be applied to this agent's model")
        return True

    def _forcing(self, model: Any, settings: Settings) -> Settings:
        name, tools = tool_choice(self.turn)[1], settings.get("tools") or []
        if self.turn.caller.restricted:
            theirs = {tool["name"] for tool in self.turn.tools} - self.own_tools
            tools = [tool for tool in tools if providers.name_of(tool) in theirs]
        if not any(name in (None, one) and self.limits.allows(one) for one in map(providers.name_of, tools)):
            self._fail("tool_choice", "insists on a tool that this agent's model is not offered")
        return providers.with_choice(model, settings | {"tools": tools}, "required", name)

    def _is_requested_format(self, settings: Settings) -> bool:
        """Whether a node has given the request's schema to `with_structured_output` by itself."""
        if not (wanted := requested_schema(self.turn)):
            return False
        own = json_text(settings[_STRUCTURED])
        return all(json_text(name) in own for name in wanted["schema"].get("properties", ()))

    def _fail(self, param: str, problem: str) -> NoReturn:
        with self._remembering():
            raise Unsupported(param, problem)

    @contextmanager
    def _remembering(self) -> Iterator[None]:
        try:
            yield
        except Unsupported as error:
            self.refusal = self.refusal or error
            raise


def _task() -> str:
    try:
        return str(get_config().get("metadata", {}).get("langgraph_checkpoint_ns", ""))
    except RuntimeError:
        return ""


def _as_messages(given: Any) -> list[BaseMessage]:
    if isinstance(given, PromptValue):
        return given.to_messages()
    if isinstance(given, str):
        return [HumanMessage(given)]
    return convert_to_messages([given] if isinstance(given, BaseMessage) else given)
