"""Leaves a bit of everything in a database, and returns what the clients were told."""

import signal

import httpx

from tests.support import chat
from tests.support.client import decide, ok
from tests.support.servers import wait_until

KINDS = ("plain", "agent_framework", "langgraph", "openai_agents", "pydantic_ai")
PLAIN_AGENTS = "tests.release.plain_agents"
# More than one chunk, so it goes to the storage.
LARGE_FILE = b"large " * 100_000


def operator(server, key):
    """Calls a route of the operator API, with keywords as its query."""
    http = httpx.Client(
        base_url=f"{server.url}/ops/v1",
        headers={"authorization": f"Bearer {key}"},
        timeout=90,
        trust_env=False,
    )
    return lambda method, path, json=None, **query: ok(http.request(method, path, json=json, params=query))


def with_key(caller, key):
    """The same request each time, under this Idempotency-Key."""
    body = {"model": "helpdesk", "input": "once", "conversation": key}
    return caller.http.post("/responses", json=body, headers={"idempotency-key": key})


def approval_id(response):
    return response["output"][-1]["id"]


def write(deployment, backup):
    """Also has `agenthost backup` write the file `backup`, shortly before the end."""

    def run(*arguments):
        done = deployment.run(*arguments)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    run("migrate")
    flags = {"key": ["--expires-in-days", 36_500], "operator": ["--operator"], "revoked": []}
    known = {name: run("keys", "create", "--tenant", "acme", *flags[name]) for name in flags}
    run("roles", "grant", "rita", "reviewer", "--tenant", "acme")

    server = deployment.serve(worker=True, FIRST_DEPLOYMENT="1")
    ops = operator(server, known["operator"])
    known["responses"] = _every_framework(server.user("alice", key=known["key"]))
    ops("PATCH", "/policy", {"step_days": None, "user_turns_per_minute": 1000})
    ops("POST", "/prices/support", {"input": "2", "output": "10", "since": "2020-01-01"})
    known["webhook"] = ops("POST", "/webhooks", {"url": "http://hooks.invalid/hook"})
    known |= _before_the_rename(server.user("bob", key=known["key"]), ops)
    _stop(server)
    run("agents", "rename", "support", "helpdesk")

    # With no worker, turns stay queued, decisions due and deliveries pending.
    server = deployment.serve(AGENTHOST_AGENTS=PLAIN_AGENTS)
    ops = operator(server, known["operator"])
    known |= _left_unfinished(server.user("bob", key=known["key"]), ops)
    known |= _holds_and_erasures(lambda name: server.user(name, key=known["key"]), ops)
    run("prune")
    known["usage"] = ops("GET", "/usage", user="bob")["data"]
    known["actions"] = ops("GET", "/actions", user="bob")["data"]

    carol = server.user("carol", key=known["key"])
    known["used later"] = carol.say("small 9", model="refunds")
    server.user("erased later", key=known["key"]).say(model="helpdesk")
    run("backup", "--out", backup)
    # Only the ledger can tell a restore of these.
    carol.say(decide(known["used later"]), after=known["used later"])
    ops("DELETE", "/users/erased later", reason="Ticket 4")
    run("keys", "revoke", "--tenant", "acme", known["revoked"][:14])
    _stop(server)
    return known | {"head": run("audit", "verify").split()[-1]}


def _stop(server):
    """Gracefully, since a worker's heartbeat names its machine."""
    server.send(signal.SIGTERM)
    server.popen.wait(120)


def _every_framework(alice):
    told = {"root": alice.say("one")}
    told["left"] = alice.say("left", after=told["root"])
    told["right"] = alice.wait(alice.say("right", after=told["root"], background=True))
    for word in ("a", "b", "c"):
        told[f"remember {word}"] = alice.say(word, model="remember", conversation="notes")
    for kind in KINDS:
        told[kind] = alice.say("pay 5", after=alice.say("one", model=kind))
    told["workflow"] = alice.say("42", model="workflow")
    assert {response["status"] for response in told.values()} == {"completed"}
    return told


def _before_the_rename(bob, ops):
    known = {
        name: bob.sdk.files.create(file=("a.txt", data), purpose="user_data").id
        for name, data in (("note", b"A note."), ("large file", LARGE_FILE))
    }
    message = {"role": "user", "content": [{"type": "input_file", "file_id": known["note"]}]}
    bob.say([message], model="support", conversation="desk")
    for word in ("look up", "report"):
        known[word] = bob.say(word, model="support", conversation="desk")
    rating = {"rating": "down", "comment": "It found nothing."}
    known["rating"] = ok(bob.http.post(f"/responses/{known['look up']['id']}/feedback", json=rating))
    known["chat"] = []
    for word in ("one", "two"):
        known["chat"].append(chat.user(word))
        known["chat"].append(chat.reply_to(bob, known["chat"], model="support"))
    history = {"model": "support", "previous_response_id": known["look up"]["id"]}
    known["compacted"] = ok(bob.http.post("/responses/compact", json=history))

    known["of version 1"] = bob.say("small 1", model="refunds")
    known["denied"] = bob.say("large 2", model="refunds")
    path = f"/approvals/{approval_id(known['denied'])}"
    ops("POST", f"{path}/deny", reviewer="rita", reason="Paid before")
    wait_until(lambda: ops("GET", path)["next_response_status"] == "completed")
    wait_until(lambda: not ops("GET", "/deliveries", status="pending")["data"])
    return known | {"delivered": ops("GET", "/deliveries")["data"]}


def _left_unfinished(bob, ops):
    known = {"keyed": ok(with_key(bob, "kept"))}
    ok(with_key(bob, "spent"))
    ok(bob.http.delete("/conversations/spent"))
    known["queued"] = bob.say("later", model="helpdesk", background=True)
    known["in review"] = bob.say("large 3", model="refunds")
    known["approved"] = bob.say("large 4", model="refunds")
    ops("POST", f"/approvals/{approval_id(known['approved'])}/approve", reviewer="rita", reason="It was lost")
    return known | {"pending": ops("GET", "/deliveries", status="pending")["data"]}


def _holds_and_erasures(user, ops):
    for name in ("held", "erased", "suspended", "suspended and erased"):
        user(name).say(model="helpdesk", conversation="c")
    for reason in ("Case 1", "Case 2"):
        holds = ops("PUT", "/users/held/hold", reason=reason)["holds"]
    user("held").say("unstored words", model="helpdesk", store=False)
    for topic in ("former topic", "latest topic"):
        ok(user("held").http.post("/conversations/c", json={"metadata": {"topic": topic}}))
    for name in ("suspended", "suspended and erased"):
        ops("PUT", f"/users/{name}/suspension", reason="Abuse")
    receipts = [
        ops("DELETE", f"/users/{name}", reason="Asked") for name in ("erased", "suspended and erased")
    ]
    return {"holds": holds, "receipts": receipts}
