"""A seeded mix of failures, cancels, denials and deletions, after which every request must be well formed."""

import random
from itertools import dropwhile

import agenthost
from tests.differential.scenario import Stage
from tests.support.client import answer, decide, ok
from tests.support.model_replies import Call, CutShort, Fail, Hold, Think
from tests.support.model_server import ModelServer

CLIENT_TOOL = {"type": "function", "name": "locate", "parameters": {"type": "object", "properties": {}}}
# Pydantic AI answers an empty reply in the system's voice, in a direct run too.
_AFTER_SILENCE = "Please return text"


def survive(api, build, seed, turns=40, **options):
    """`build(stage)` gives an agent with the tools `look(page: int)`, and `pay(amount: int)` on approval."""
    chance, log = random.Random(seed), []
    with ModelServer(lambda request: ["Fine."], strict=True) as model:
        agenthost.register("subject", build(Stage(model.url)), default=True, **options)
        user, last = api.user(f"user-{seed}"), None
        for number in range(turns):
            if last and chance.random() < 0.2:
                log.append(_delete_an_item(user, chance))
            replies = [_calls(chance) for _ in range(chance.choice([0, 0, 1, 1, 2]))]
            ending = chance.choice(["text"] * 5 + ["failure", "cancel", "cut", "silence"])
            request = {"conversation": "chat", "input": _input(last, chance, number), "tools": [CLIENT_TOOL]}
            request |= {"instructions": f"Rule {number}."} if chance.random() < 0.3 else {}
            log.append((request["input"], replies, ending))
            response = _turn(user, model, request, replies, ending)
            story = "\n".join(map(str, log))
            assert not model.faults, f"{model.faults[0]}\n{story}\n{model.requests[-1].body}"
            assert all(map(_has_system_text_first, model.requests)), f"{story}\n{model.requests[-1].body}"
            assert ending in ("failure", "silence") or response["status"] != "failed", story
            last = response
        assert len(model.requests) >= turns / 2


def _has_system_text_first(request):
    system = ("system", "developer")
    roles = [role for role, text in request.entries if not text.startswith(_AFTER_SILENCE)]
    rest = dropwhile(lambda role: role in system, roles)
    return not any(role in system for role in rest)


def _calls(chance):
    tools = [("look", {"page": chance.randrange(999)}), ("pay", {"amount": chance.randrange(999)})]
    chosen = chance.choices([*tools, ("locate", {})], [3, 3, 1], k=chance.choice([1, 1, 2]))
    before = chance.choice([[], ["One moment."], [Think("Hm.", signed=True)]])
    return [*before, *(Call(name, arguments) for name, arguments in chosen)]


def _input(last, chance, number):
    message = [{"role": "user", "content": f"Message {number}."}]
    if last is None or chance.random() < 0.25:
        return message
    replies = [one | {"approve": chance.random() < 0.6} for one in decide(last)] + answer(last, "Oslo")
    return replies + (message if not replies or chance.random() < 0.15 else [])


def _delete_an_item(user, chance):
    items = user.get("/conversations/chat/items", limit=8)["data"]
    if not items:
        return "nothing to delete"
    item = chance.choice(items)
    ok(user.http.delete(f"/conversations/chat/items/{item['id']}"))
    return "deleted", item


def _turn(user, model, request, replies, ending):
    hold = Hold()
    last = {"text": ["Done."], "failure": [Fail()], "cancel": ["So", hold], "cut": ["So", CutShort()]}
    model.queue(*replies, last.get(ending, []))
    reply = user.post(**request, background=ending == "cancel")
    if reply.status_code == 400:  # It answers a call that was deleted, or whose turn did not last.
        reply = user.post(**request | {"input": "Never mind."}, background=ending == "cancel")
    response = ok(reply)
    while response["status"] in ("queued", "in_progress"):
        if hold.reached.wait(0.01):
            user.http.post(f"/responses/{response['id']}/cancel")
        response = user.get(f"/responses/{response['id']}")
    hold.release.set()
    model.forget_queued()
    return response
