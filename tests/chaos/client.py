"""A client that retries, follows its turns to their ends, and writes down all that it is told."""

import itertools
import threading
import time
import uuid
from contextlib import suppress

import httpx

from tests.chaos.record import Ending, SeenTurn, digest
from tests.chaos.transports import Answer, Connections, parsed

PATIENCE_SECONDS = 240
# Set when the run has failed, and its site may never answer again.
abandoned = threading.Event()


def tries(first_pause=0.05):
    """Counts from 0, with growing pauses, until a client would give up."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    for number in itertools.count():
        yield number
        if abandoned.wait(min(first_pause * (number + 1), 0.8)) or time.monotonic() > deadline:
            return


class Client(Connections):
    def __init__(self, site, record, chance, user=None, key=None):
        super().__init__(site.urls, chance, user, key or site.key)
        self.user, self.record, self.retries = user, record, site.clients_retry
        self.site, self.turn_ids = site, []

    def turn(self, transport, body, *, keyed=False, patient=False, follow=True, expect=(), **known):
        """Returns the answer that completed, if any did. `known` are fields of `SeenTurn`."""
        request, roll = uuid.uuid4().hex, self.chance.random()
        # A first try that has timed out may arrive after its retry, and only a key says that they are one.
        is_hasty, pretends_loss = roll < 0.03 and not patient, 0.03 <= roll < 0.06
        keyed = keyed or is_hasty or (self.chance.random() < 0.5 and not self.site.is_calm)
        key = {"idempotency-key": request} if keyed else {}
        answers = {}
        for number in tries():
            options = {}
            if self.retries and transport != "websocket":  # There, a message cannot say that it is a retry.
                options["headers"] = {"x-stainless-retry-count": str(number), **key}
                options |= {"timeout": 0.01 + roll * 5} if is_hasty and not number else {}
            answer = getattr(self, transport)(body, **options)
            self.record.retries += bool(number)
            if answer.id:
                seen = SeenTurn(self.user, answer.id, transport, request if options else None, **known)
                if self.record.turns.setdefault(answer.id, seen) is seen:
                    self.turn_ids.append(answer.id)
                answer.frames = answer.frames if body.get("background") else []
                if answer.response or answer.text or answer.id not in answers:
                    answers[answer.id] = answer
            self.note(answer, expect, request=request, attempt=number, sent=body, options=options)
            if not self.retries or (answer.is_final and not (pretends_loss and options and not number)):
                break
        else:
            self.record.unanswered.append(f"the request {request}")
        if not answers:
            time.sleep(0.05)
        for answer in answers.values() if follow else ():
            if body.get("background") and self.chance.random() < 0.2:
                time.sleep(self.chance.uniform(0, 0.2))
                self.note(self.read_response("POST", f"/responses/{answer.id}/cancel"), expect=[400])
            self.follow(answer)
        done = (
            one for one in answers.values() if one.text or (one.response or {}).get("status") == "completed"
        )
        return next(done, None)

    def follow(self, answer):
        """Poll, or resume the stream, until the turn has ended. `answer` then holds how."""
        path, frames = f"/responses/{answer.id}", answer.frames
        has_ended = answer.response or answer.text
        if not (has_ended or frames):
            time.sleep(2 * self.site.step_seconds)  # A poll costs as much as a plain turn.
        for _ in () if has_ended else tries(0.2):
            if frames:
                after = {"stream": "true", "starting_after": frames[-1]["sequence_number"]}
                latest = self.read_response("GET", path, Answer(frames=frames), params=after)
            else:
                latest = self.read_response("GET", path)
            self.note(latest)
            if latest.response:
                answer.response = latest.response
                break
        if frames:
            seen, numbers = self.record.turns[answer.id], [frame["sequence_number"] for frame in frames]
            seen.streams.add(digest(frames))
            if numbers != list(range(len(numbers))):
                seen.stream_is_in_order = False
            self.record.log(user=self.user, id=answer.id, frames=frames)

    def note(self, answer, expect=(), **more):
        """`expect` has the codes or statuses with which this request may well be refused."""
        if answer.refusal and set(answer.refusal).isdisjoint(expect):
            self.record.refusals[answer.refusal] += 1
        if ended := answer.response or answer.text:
            ending = Ending.of(answer.response) if answer.response else Ending("completed", answer.text)
            self.record.turns[answer.id].endings.add(ending)
        if ended or answer.refusal or more:
            self.record.log(user=self.user, id=answer.id, refusal=answer.refusal, ended=ended, **more)

    def insist(self, method, path, expect=(), **query):
        """Repeat a request, to a whole `path`, through outages. Returns the body of a success, or None."""
        for _ in tries():
            with suppress(httpx.TransportError):
                reply = (http := self.http).request(method, http.base_url.join(path), params=query)
                answer, body = Answer(is_final=True), parsed(reply.content)
                if not reply.is_success:
                    answer.take_error(reply.status_code, body["error"])
                self.note(answer, expect, method=method, path=path, query=query, reply=body)
                if answer.is_final:
                    return body if reply.is_success else None
        self.record.unanswered.append(f"{method} {path}")
        return None
