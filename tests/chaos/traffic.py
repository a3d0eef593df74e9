"""Users who talk to either instance, and write down everything that they are told."""

import itertools
import json
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

import httpx

from tests.support.client import Caller, decide, events

ENDED = ("completed", "failed", "cancelled")


@dataclass
class Told:
    """What a client knows of one turn."""

    user: str
    id: str
    # The messages that the agent must have been given, or None where the client cannot know.
    history: list | None
    endings: list = field(default_factory=list)
    frames: list = field(default_factory=list)
    approves: str | None = None


class User:
    def __init__(self, name, urls, seed, record):
        self.name, self.record, self.chance = name, record, random.Random(f"{seed}/{name}")
        self.instances = [Caller(url, name).http for url in urls]
        self.numbers = itertools.count()

    def talk(self, over):
        while not over.is_set():
            self.session(over)

    def session(self, over):
        """A few turns of a conversation, or of a chain that branches."""
        conversation = self.chance.random() < 0.3 and f"c{next(self.numbers)}"
        tips = [({"conversation": conversation}, None)] if conversation else [({}, [])]
        for _ in itertools.takewhile(lambda _: not over.is_set(), range(6)):
            place, history = self.chance.choice(tips[-2:])
            said = f"{self.name} {next(self.numbers)} {self.chance.choice(['hi', 'hi', 'pay'])}"
            response = self.turn({"input": said, **place}, history, self.chance.random())
            if not response or response["status"] != "completed":
                continue
            after = place if conversation else {"previous_response_id": response["id"]}
            tips.append((after, None if conversation else [*history, said]))
            if said.endswith("pay"):
                self.approve_thrice({"input": decide(response), **after}, tips[-1][1], said)

    def approve_thrice(self, body, history, said):
        with ThreadPoolExecutor() as pool:
            copies = [pool.submit(self.turn, body, history, self.chance.random(), said) for _ in range(3)]
        for copy in copies:
            copy.result()

    def turn(self, body, history, roll, approves=None):
        """Returns the ended response, or None if this client never learned of one."""
        body = {**body, "background": roll < 0.45, "stream": 0.25 < roll < 0.75}
        frames, response = [], None
        with suppress(httpx.TransportError), self.http.stream("POST", "/responses", json=body) as reply:
            if reply.status_code == 200 and body["stream"]:
                frames += events(reply.iter_lines())
            elif reply.status_code == 200:
                response = json.loads(reply.read())
            else:
                self.record.refusals[reply.status_code, json.loads(reply.read())["error"]["code"]] += 1
        # A copy of a request that ended badly after its tool is refused under that turn's id, with advice.
        error = (response or (frames and frames[-1].get("response")) or {}).get("error") or {}
        if "A tool has run" in error.get("message", ""):
            self.record.refusals[200, "failed_after_tool"] += 1
            return None
        if not frames and not response:
            time.sleep(0.05)
            return None
        told = Told(self.name, (response or frames[0]["response"])["id"], history, approves=approves)
        self.record.turns.append(told)
        self.note(told, response or frames[-1].get("response"))
        if roll < 0.1:
            time.sleep(roll * 2)
            self.note(told, self.ask("POST", f"/responses/{told.id}/cancel"))
        told.frames = frames if body["background"] else []
        self.see_out(told)
        return told.endings[0] if told.endings else None

    def see_out(self, told):
        deadline = time.monotonic() + 90
        while not told.endings and time.monotonic() < deadline:
            time.sleep(0.1)
            if told.frames:
                self.resume(told)
            else:
                self.note(told, self.ask("GET", f"/responses/{told.id}"))

    def resume(self, told):
        path = f"/responses/{told.id}?stream=true&starting_after={told.frames[-1]['sequence_number']}"
        with suppress(httpx.TransportError), self.http.stream("GET", path) as reply:
            told.frames += events(reply.iter_lines())
        self.note(told, told.frames[-1].get("response"))

    def ask(self, method, path):
        with suppress(httpx.TransportError):
            reply = self.http.request(method, path)
            return reply.json() if reply.status_code == 200 else None

    def note(self, told, response):
        # `storage_unavailable` says only that the ending is not known yet.
        ended = response and response["status"] in ENDED
        if ended and (response["error"] or {}).get("cause") != "storage_unavailable":
            told.endings.append(response)

    @property
    def http(self):
        return self.chance.choice(self.instances)
