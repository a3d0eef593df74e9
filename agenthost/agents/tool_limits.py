"""What a request allows of the tools that the host runs."""

from agenthost.agents.turn import Turn


class ToolLimits:
    """Holds one turn to its `tool_choice` and `max_tool_calls`, which a model is free to ignore."""

    def __init__(self, turn: Turn) -> None:
        self.calls_left: int | None = turn.options.get("max_tool_calls")
        self._allowed: set[str] | None = None
        match turn.options.get("tool_choice"):
            case "none":
                self._allowed = set()
            case {"type": "allowed_tools", "tools": allowed}:
                self._allowed = {tool["name"] for tool in allowed}
        self.restricts = self._allowed is not None or self.calls_left is not None

    def allows(self, name: str) -> bool:
        """Whether a call would run now. It counts nothing."""
        return self.calls_left != 0 and (self._allowed is None or name in self._allowed)

    def refusal(self, name: str) -> str | None:
        """What to tell the model in place of running this call. None counts the call, and lets it run."""
        if self._allowed is not None and name not in self._allowed:
            return "This tool did not run, since the request does not allow it. Answer without it."
        if self.calls_left == 0:
            return "This tool did not run, since the request allows no more calls. Answer without it."
        if self.calls_left is not None:
            self.calls_left -= 1
        return None
