"""What clients, reviewers and the webhook's receiver were told."""

import hashlib
import json
import threading
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.support.client import items


def digest(value):
    return hashlib.sha1(json.dumps(value, sort_keys=True).encode()).hexdigest()


class Ending(NamedTuple):
    """A response, small enough to keep 100,000 of. The journal has the whole."""

    status: str
    # Of the last message.
    text: str
    # None for a chat completion, which shows only the text.
    digest: str | None = None
    ran_tool: bool = False

    @classmethod
    def of(cls, response):
        texts = [part["text"] for message in items(response, "message") for part in message["content"]]
        ran_tool = any(call["status"] == "completed" for call in items(response, "mcp_call"))
        return cls(response["status"], "".join(texts[-1:]), digest(response), ran_tool)


@dataclass(slots=True)
class SeenTurn:
    """What clients know of one turn."""

    user: str
    id: str
    transport: str = "responses"
    # A name that a request shares with its retries.
    request: str | None = None
    # The messages that the agent must have been given, or None where the client cannot know.
    history: list | None = None
    # The message whose tool this turn may run, after a yes.
    acts_on: str | None = None
    endings: set = field(default_factory=set)
    # For each request that got its background stream, the digest of the events, joined over reconnections.
    streams: set = field(default_factory=set)
    stream_is_in_order: bool = True


@dataclass
class Review:
    id: str
    said: str
    # By name, the status that each reviewer asked for.
    wishes: dict
    # The names of those whose decision was accepted.
    accepted: list = field(default_factory=list)
    # True if the user tried to approve it, and got a turn.
    let_user_approve: bool = False


@dataclass
class Erasure:
    subject: int
    turn_ids: list
    # The turns that an instance still showed or continued, once the erasure was acknowledged.
    reached: list = field(default_factory=list)


class Event(NamedTuple):
    id: str
    type: str
    object_id: str
    is_signed: bool = True
    was_accepted: bool = True


@dataclass
class Record:
    # An open file, which gets a line of JSON for each answer and each fault.
    journal: object = None
    turns: dict = field(default_factory=dict)
    reviews: list = field(default_factory=list)
    erasures: list = field(default_factory=list)
    events: list = field(default_factory=list)
    # By status and code.
    refusals: Counter = field(default_factory=Counter)
    retries: int = 0
    # The requests that were retried until their clients gave up.
    unanswered: list = field(default_factory=list)
    # Tracebacks. They fail the run, but only at its end, so that all else is still checked.
    client_errors: set = field(default_factory=set)
    lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def erased_turns(self):
        return {turn_id for erasure in self.erasures for turn_id in erasure.turn_ids}

    def log(self, **entry):
        line = json.dumps({"at": round(time.time(), 3), **entry}) + "\n"
        with self.lock:
            self.journal.write(line)
