"""Three people who share ids talk, approve, delete and are erased, in a seeded order.

Each message holds a marker of its own, which must never turn up for anyone else, or after its deletion.
"""

import itertools
import json
import random
import re

import pytest
from django.db import connection

import agenthost
from agenthost.governance import pruning
from agenthost.governance.erasure import erase_user
from sessions_app.models import EndUser
from tests.behaviour.steps import decide, pauses
from tests.privacy import forms
from tests.privacy.looking import held_on
from tests.support.client import ok
from tests.support.database import new_key, rows
from tests.support.model_replies import Call, Fail

PEOPLE = [("one", "alice"), ("one", "bob"), ("two", "alice")]
MARKER = re.compile(r"marker\d+x")
STEPS = 70


class Person:
    def __init__(self, api, tenant, user):
        self.tenant, self.user, self.caller = tenant, user, api.user(user, key=new_key(tenant))
        # The markers that may still be seen, and the responses of the conversation and of the chain.
        self.live, self.conversation, self.chain = set(), [], []

    @property
    def owner(self):
        return next(
            (row.as_owner() for row in rows(EndUser, user_id=self.user, tenant__name=self.tenant)), None
        )


class World:
    def __init__(self, api, model, form, seed):
        self.model, self.random, self.numbers = model, random.Random(f"{form} {seed}"), itertools.count()
        self.people = [Person(api, *names) for names in PEOPLE]
        self.scratch_pads, self.sent, self.done = {}, {}, []
        forms.register(form, "subject", model, self.pay_tool(), default=True)
        model.script = self.reply

    def pay_tool(self):
        def pay(amount: int) -> str:
            """Pay an amount."""
            # Kept outside the host, under the id that it gives. Whatever is found here is checked as seen.
            turn = agenthost.current_turn()
            pad = self.scratch_pads.setdefault(turn.session_key, set())
            self.found_on_pad |= pad
            pad.update(MARKER.findall(json.dumps(turn.history)))
            return "paid"

        return pay

    def reply(self, request):
        role, text = request.entries[-1]
        if role == "user" and text.startswith("fail"):
            return Fail()
        return Call("pay", {"amount": 5}) if role == "user" and text.startswith("pay") else "Noted."

    def step(self):
        person, self.found_on_pad = self.random.choice(self.people), set()
        actions = {"say": 9, "branch": 3, "approve": 5, "delete_item": 3, "delete_response": 2}
        [action] = self.random.choices(
            *zip(*(actions | {"delete_all": 0.5, "erase": 0.5}).items(), strict=True)
        )
        earlier = len(self.model.requests)
        replies = getattr(self, action)(person)
        self.done.append((person.tenant, person.user, action))
        seen = json.dumps([replies, [request.body for request in self.model.requests[earlier:]]])
        assert {*MARKER.findall(seen), *self.found_on_pad} <= person.live, self.done
        if action.startswith(("delete", "erase")):
            pruning.prune()
            self.check_what_is_held(person)

    def check_what_is_held(self, person):
        assert set(MARKER.findall(held_on(person.owner) if person.owner else "")) == person.live, self.done

    def send(self, person, responses, **place):
        verb, marker = (
            self.random.choice(["say", "say", "pay", "pay", "fail"]),
            f"marker{next(self.numbers)}x",
        )
        response = person.caller.say(f"{verb} {marker}", **place)
        assert response["status"] == ("failed" if verb == "fail" else "completed"), self.done
        person.live.add(marker)
        responses.append(response)
        self.sent[response["id"]] = marker
        return response

    def say(self, person):
        before = self.items(person)
        response = self.send(person, person.conversation, conversation="same")
        assert set(MARKER.findall(json.dumps(before))) <= set(
            MARKER.findall(str(self.model.requests[-1].body))
        )
        return response

    def branch(self, person):
        return self.send(person, person.chain, after=self.random.choice([None, *person.chain[-3:]]))

    def approve(self, person):
        if not person.conversation or not pauses(person.conversation[-1]):
            return self.say(person)
        reply = person.caller.post(decide(person.conversation[-1]), conversation="same").json()
        if "id" in reply:
            assert reply["status"] == "completed", self.done
            person.conversation.append(reply)
        else:
            assert reply["error"]["code"].startswith("approval_"), reply
        return reply

    def items(self, person):
        return person.caller.http.get("/conversations/same/items?limit=100").json().get("data", [])

    def delete_item(self, person):
        if items := self.items(person):
            item = self.random.choice(items)
            ok(person.caller.http.delete(f"/conversations/same/items/{item['id']}"))
            person.live -= set(MARKER.findall(json.dumps(item)))
        return self.items(person)

    def delete_response(self, person):
        if responses := self.random.choice([person.conversation, person.chain]):
            response = responses.pop(self.random.randrange(len(responses)))
            ok(person.caller.http.delete(f"/responses/{response['id']}"))
            person.live.discard(self.sent.get(response["id"]))

    def delete_all(self, person):
        person.caller.http.delete("/conversations/same")
        person.live -= {self.sent.get(response["id"]) for response in person.conversation}
        person.conversation.clear()

    def erase(self, person):
        if person.owner:
            erase_user(person.owner, actor="test", reason="Asked")
        person.live, person.conversation, person.chain = set(), [], []


@pytest.mark.slow
def test_no_marker_reaches_another_user_or_outlives_its_deletion(api, model, form):
    world = World(api, model, form, seed=1 if connection.vendor == "sqlite" else 2)
    for _ in range(STEPS):
        world.step()
    for person in world.people:
        world.check_what_is_held(person)
    assert any(person.live for person in world.people)
