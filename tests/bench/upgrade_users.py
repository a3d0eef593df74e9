"""Users who keep a host busy through an upgrade, and who then check all that it acknowledged."""

import json
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx

from tests.support.client import Caller, answer, decide, text

NAMES = [*(f"{kind}-{n}" for kind in ("chain", "conversation") for n in range(3)), "background-0"]


class Users:
    """Each sends to all of `hosts` in turn, as a balancer that checks nothing would."""

    def __init__(self, host, key):
        self.hosts, self.key, self.acknowledged, self.refusals = [host], key, [], Counter()
        self._stop, self._pool = threading.Event(), ThreadPoolExecutor(len(NAMES))
        held = host.user("held", key=key)
        self._approval, self._question = held.say(model="refunds"), held.say("Claim", model="workflow")
        self._running = [held.say("wait", model="report", background=True) for _ in range(2)]
        for response in self._running:
            held.wait(response, until=["in_progress"])

    def __enter__(self):
        self._sending = [self._pool.submit(self._send, name) for name in NAMES]
        return self

    def __exit__(self, *_):
        self._stop.set()
        for one in self._sending:
            one.result()

    def times(self, host):
        """When each turn that `host` acknowledged was sent, and when it was answered."""
        return [times for by, _, times, _ in list(self.acknowledged) if by is host]

    def _send(self, name):
        callers, previous, number = {}, None, 0
        while not self._stop.wait(1 if name.startswith("background") else 0.1):
            number += 1
            host, sent = self.hosts[number % len(self.hosts)], time.monotonic()
            fields = {
                "chain": {"previous_response_id": previous},
                "conversation": {"conversation": "c"},
                "background": {"model": "report", "background": True},
            }[name.partition("-")[0]]
            if host not in callers:
                callers[host] = Caller(host.url, name, self.key)
            try:
                reply = callers[host].post(str(number), **fields)
            except httpx.TransportError as error:
                self.refusals[host, type(error).__name__] += 1
                continue
            if (body := reply.json()).get("status") in ("completed", "queued"):
                self.acknowledged.append((host, name, (sent, time.monotonic()), body))
                previous = body["id"]
            else:
                self.refusals[host, f"{reply.status_code} {body['error']['code']}"] += 1

    def losses(self, host):
        """What `host` has lost of the acknowledged turns, or cannot go on with."""
        callers, said = {name: host.user(name, key=self.key) for name in NAMES}, {}
        for _, name, _, told in self.acknowledged:
            stored = callers[name].wait(told)
            if told["background"]:
                if stored["status"] != "completed" or text(stored) != "collect analyse write ":
                    yield f"A background turn is {stored['status']} with {text(stored)!r}"
                continue
            if not stored.items() >= told.items():
                yield f"{told['id']} has changed"
            seen, before = json.loads(text(told)), said.get(name, [])
            if seen["said"][: len(before)] != before or seen["heard"] != len(seen["said"]) - 1:
                yield f"{name} lost state or history before {told['id']}"
            if before and seen["name"] != name:
                yield f"{name} lost their memory"
            said[name] = seen["said"]
        held = host.user("held", key=self.key)
        ended = [
            (held.say(decide(self._approval), after=self._approval), "Paid 25."),
            (held.say(answer(self._question, "true"), after=self._question), "Claim: True"),
            *((held.wait(response), "collect analyse write ") for response in self._running),
        ]
        yield from (f"{text(one)!r} should be {due!r}" for one, due in ended if text(one) != due)
