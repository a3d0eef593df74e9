"""The parts of a request that an agent may be unable to apply. docs/requests.md has them for each kind."""

from collections.abc import Iterator, Sequence
from typing import Any

from agenthost.protocol.errors import unsupported
from agenthost.protocol.items import Item, parts_of

# These constrain the answer, so a request that an agent cannot apply them to is refused.
CONSTRAINTS = frozenset({"instructions", "text.format", "max_output_tokens", "max_tool_calls", "tool_choice"})
# These are part of the question, and are refused in the same way.
INPUTS = frozenset({"input_image", "input_file", "input_audio", "system_messages", "earlier_messages"})
# Stock clients always send some of these, so those that an agent cannot apply are just not echoed.
HINTS = frozenset(
    {
        *("tools", "parallel_tool_calls", "temperature", "top_p", "presence_penalty", "frequency_penalty"),
        *("top_logprobs", "reasoning", "text.verbosity", "truncation"),
        *("safety_identifier", "prompt_cache_key"),
    }
)
FIELDS = CONSTRAINTS | INPUTS | HINTS


class Unsupported(Exception):
    """Fails a turn that has started, with a message for the client. Raise it before the model is called."""

    def __init__(self, param: str, problem: str) -> None:
        super().__init__(f"'{param}' {problem}.")


def ignored_hints(echo: dict[str, Any], applies: frozenset[str]) -> list[str]:
    sent = {*echo, *(["text.verbosity"] if "verbosity" in echo.get("text", ()) else [])}
    return sorted(sent & HINTS - applies)


def check_options(echo: dict[str, Any], applies: frozenset[str]) -> None:
    constrains = {
        "instructions": bool(echo.get("instructions")),
        "text.format": "text" in echo and echo["text"]["format"]["type"] != "text",
        "max_output_tokens": "max_output_tokens" in echo,
        "max_tool_calls": "max_tool_calls" in echo,
        "tool_choice": echo.get("tool_choice", "auto") != "auto",
    }
    for name, is_set in constrains.items():
        if is_set and name not in applies:
            raise unsupported(name, "cannot be applied to this agent. Leave it out")


def check_input(items: Sequence[Item], applies: frozenset[str], param: str = "input") -> None:
    for field, what in _inputs(items) if not applies >= INPUTS else ():
        if field not in applies:
            raise unsupported(param, f"holds {what}, which this agent cannot be given")


def _inputs(items: Sequence[Item]) -> Iterator[tuple[str, str]]:
    messages = [item for item in items if item["type"] == "message"]
    spoken = [item for item in messages if item["role"] in ("user", "assistant")]
    if len(spoken) < len(messages):
        yield "system_messages", "a system or developer message"
    if len(spoken) > 1 or any(item["role"] == "assistant" for item in spoken):
        yield "earlier_messages", "messages besides the user's last one"
    for item in items:
        for part in parts_of(item):
            if part["type"] in INPUTS:
                yield part["type"], f"an {part['type']} part"
