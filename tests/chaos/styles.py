"""The ways in which a client says where its next message belongs.

A `place` is the part of a request that says so. Each style makes a request's body from one, and the next
place from the answer.
"""

import uuid

from tests.support.chat import user
from tests.support.client import decide


class Chain:
    """By `previous_response_id`."""

    transport, has_background, can_branch, is_replayed = "responses", True, True, False

    def start(self):
        return {}

    def message(self, place, said):
        return {**place, "input": said}

    def approval(self, place, answer):
        return {**place, "input": decide(answer.response)}

    def after(self, body, answer):
        return {"previous_response_id": answer.id}


class Conversation(Chain):
    can_branch = False

    def start(self):
        return {"conversation": uuid.uuid4().hex}

    def after(self, body, answer):
        return {"conversation": body["conversation"]}


class WebSocket(Chain):
    transport, has_background = "websocket", False


class Replay(Chain):
    """The whole chat as items, with the host's ids."""

    has_background, is_replayed = False, True

    def start(self):
        return []

    def message(self, place, said):
        return {"input": [*place, user(said)]}

    def approval(self, place, answer):
        return {"input": place + decide(answer.response)}

    def after(self, body, answer):
        return body["input"] + answer.response["output"]


class Chat(Replay):
    """The whole chat as text alone."""

    transport = "chat"

    def message(self, place, said):
        return {"messages": [*place, user(said)]}

    def approval(self, place, answer):
        return self.message(place, "approve")

    def after(self, body, answer):
        return [*body["messages"], {"role": "assistant", "content": answer.text}]
