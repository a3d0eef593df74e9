"""Users who chat, approve, wait for reviewers, and have their data erased."""

import itertools
import random
import re
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

from tests.chaos.client import Client, tries
from tests.chaos.record import Erasure, Review, SeenTurn
from tests.chaos.styles import Chain, Chat
from tests.chaos.transports import Answer


def at_once(work, arguments):
    with ThreadPoolExecutor() as pool:
        return list(pool.map(work, arguments))


class User:
    def __init__(self, name, site, seed, record):
        self.name, self.site, self.record = name, site, record
        self.chance, self.numbers = random.Random(f"{seed}/{name}"), itertools.count()
        self.client = Client(site, record, self.chance, name)
        self.operator = Client(site, record, self.chance, key=site.operator_key)
        # The client of a user who is yet to be erased, and the messages of their chat.
        self.visitor = None

    def talk(self, over):
        with self.client, self.operator:
            while not over.is_set():
                try:
                    if self.chance.random() < self.site.visits and not self.site.is_calm:
                        self.visit()
                    else:
                        self.session(self.pick(self.site.styles), over)
                        self.client.close_sockets()
                except Exception:
                    if (error := traceback.format_exc()) not in self.record.client_errors:
                        print(error, flush=True)
                    self.record.client_errors.add(error)
                    over.wait(1)

    def session(self, style, over):
        """A few turns, which branch where the style can."""
        tips = [(style.start(), [] if style.can_branch else None)]
        for _ in itertools.takewhile(lambda _: not over.is_set(), range(6)):
            place, history = self.chance.choice(tips[-2:])
            topic, how = self.pick(self.site.topics), self.delivery(style)
            if topic == "ship" and style.transport == "websocket":  # Sent again, it would be a new request.
                topic = "hi"
            is_quick = not how.get("background") and self.chance.random() < self.site.quick_turns
            if self.site.is_calm:
                topic, how, is_quick = "hi", {}, True
            said = f"{self.name} {next(self.numbers)} {'quick ' * is_quick}{topic}"
            body = style.message(place, said) | how
            # In a conversation, only a key tells a retry from the same message said twice.
            answer = self.client.turn(style.transport, body, keyed=not style.can_branch, history=history)
            if not answer or (style.transport == "chat" and not answer.text):
                continue
            place, history = style.after(body, answer), None if history is None else [*history, said]
            if topic == "pay":
                self.approve_thrice(style, style.approval(place, answer), history, said)
            if topic == "refund":
                self.review(style, style.approval(place, answer), answer, history, said)
            # A replay that puts another message in the place of a yes is refused.
            if not (topic == "pay" and style.is_replayed):
                tips.append((place, history))

    def approve_thrice(self, style, body, history, said):
        at_once(
            lambda how: self.client.turn(
                style.transport, body | how, keyed=True, history=history, acts_on=said
            ),
            [self.delivery(style) for _ in range(3)],
        )

    def review(self, style, own_approval, answer, history, said):
        """The user may try to approve it. Two reviewers then decide at once, and the host goes on."""
        asked = (
            re.findall(r"mcpr_\w+", answer.text)[-1] if answer.text else answer.response["output"][-1]["id"]
        )
        wishes = {name: self.chance.choice(["approved", "approved", "denied"]) for name in ("rita", "rob")}
        self.record.reviews.append(review := Review(asked, said, wishes))
        if self.chance.random() < 0.3:
            expect = ["approval_needs_reviewer"]
            review.let_user_approve = bool(
                self.client.turn(style.transport, own_approval, patient=True, expect=expect)
            )

        def decide(name):
            path = f"/ops/v1/approvals/{asked}/{'approve' if wishes[name] == 'approved' else 'deny'}"
            if self.operator.insist("POST", path, ["approval_already_used"], reviewer=name, reason="Checked"):
                review.accepted.append(name)

        at_once(decide, wishes)
        time.sleep(0.4)
        for _ in tries(0.3):
            if not (approval := self.client.insist("GET", f"/v1/approvals/{asked}")):
                return
            if next_id := approval["next_response_id"]:
                seen = SeenTurn(self.name, next_id, "host", history=history, acts_on=said)
                self.record.turns.setdefault(next_id, seen)
                self.client.follow(Answer(next_id))
                return

    def visit(self):
        """A new user chats, and the one before is erased. A snapshot then always holds some who will be."""
        earlier, self.visitor = self.visitor, None
        if earlier:
            self.erase(*earlier)
        client = Client(self.site, self.record, self.chance, f"{self.name}-{next(self.numbers)}")
        style, place, history = Chat(), [], []
        for number in range(3):
            body = style.message(place, said := f"{client.user} {number} quick hi")
            answer = client.turn("chat", body, patient=True, history=history)
            if answer and answer.text:
                place, history = style.after(body, answer), [*history, said]
        self.visitor = client, place

    def erase(self, client, place):
        """During a background turn. The user then comes back under the same id, and must find nothing."""
        with client:
            path, body = f"/ops/v1/users/{client.user}", {"input": f"{client.user} 3 hi", "background": True}
            client.turn("responses", body, keyed=True, patient=True, follow=False)
            if not (found := self.operator.insist("GET", path)):
                return
            self.record.erasures.append(erasure := Erasure(found["subject"], list(client.turn_ids)))
            # A 404 follows a try that did the work, and whose answer was lost.
            self.operator.insist("DELETE", path, ["not_found"], reason="Account closed")
            erased = ["not_found", "previous_response_not_found", "erasure_in_progress"]
            for turn_id in erasure.turn_ids[-2:]:
                body = Chain().message({"previous_response_id": turn_id}, f"{client.user} 4 quick hi")
                shown = client.insist("GET", f"/v1/responses/{turn_id}", erased)
                if shown or client.turn("responses", body, patient=True, expect=erased):
                    erasure.reached.append(turn_id)
            # The replay matches no turn, so all of it is new input.
            body = Chat().message(place, f"{client.user} 5 quick hi")
            client.turn("chat", body, expect=erased[-1:], history=[])

    def delivery(self, style):
        if style.transport == "websocket":
            return {}
        how = {"stream": self.chance.random() < 0.5}
        if style.has_background:
            how["background"] = self.chance.random() < self.site.background_turns
        return how

    def pick(self, weights):
        return self.chance.choices(list(weights), list(weights.values()))[0]
