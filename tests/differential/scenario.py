"""A scenario: one agent, and what its user and its model say in each turn."""

from collections.abc import Callable
from dataclasses import dataclass, field

# The last is a replay that the host finds no session for, as when a history comes from elsewhere.
WAYS = ("chain", "conversation", "replay", "unmatched")


@dataclass
class Stage:
    """What an agent is built with. Tools append to `ran`."""

    # The scripted model, for OpenAI's clients. Anthropic's take `root`.
    url: str
    ran: list = field(default_factory=list)

    @property
    def root(self):
        return self.url.removesuffix("/v1")


class Step:
    """One turn. `replies` are the model's, one for each request, and `request` has fields for the host."""

    def __init__(self, given, *replies, **request):
        self.given, self.replies, self.request = given, replies, request


class Say(Step):
    """A message: its text, or its Responses content parts."""


class Decide(Step):
    """True or False for all open approvals, or a list with one for each."""


class Answer(Step):
    """The text for all open questions and client functions."""


@dataclass
class Got:
    """What the user got from one turn."""

    text: str = ""
    status: str = "completed"
    # The name and arguments of each approval.
    approvals: list = field(default_factory=list)
    # How many questions and client functions await an answer.
    questions: int = 0
    # The URLs that the text cites.
    sources: list = field(default_factory=list)
    commentary: str = ""


@dataclass
class Scenario:
    """`build(stage)` gives a new agent. `differs` has the reason for each of `WAYS` that cannot be equal.

    Such a way must still fail no turn that the direct run completes, and send no malformed request.
    `check(record)` asserts that the run showed what the scenario is about.
    """

    build: Callable
    steps: list
    check: Callable
    # For `agenthost.register`. The direct runner is given them too.
    options: dict = field(default_factory=dict)
    differs: dict = field(default_factory=dict)
    # Answers the requests for which a step has no reply, such as those of agents that run side by side.
    script: Callable | None = None
    # Whether the order of requests and of tools within a turn is left to chance.
    unordered: bool = False
