"""Every route, tried on Alice's ids by everyone who is not Alice."""

from types import SimpleNamespace

import pytest

from agenthost.api.urls import router
from tests.support import agents
from tests.support.client import decide, ok
from tests.support.database import new_key
from tests.support.files import post_file, upload
from tests.support.routes import served

NOT_FOUND = (404, "not_found")
OWN = (200, None)
NOTE = {"items": [{"role": "user", "content": "a note"}]}
HELLO = [{"role": "user", "content": "hello"}]
# Route, method, path, body, and what anyone but the owner gets. `OWN` routes answer with the caller's own.
TABLE = [
    ("responses", "POST", "/responses", lambda ids: {"input": "hi", "conversation": ids.conversation}, OWN),
    (
        "responses",
        "POST",
        "/responses",
        lambda ids: {"input": "hi", "previous_response_id": ids.response},
        (400, "previous_response_not_found"),
    ),
    (
        "responses",
        "POST",
        "/responses",
        lambda ids: {"input": [{"type": "item_reference", "id": ids.item}]},
        (400, "item_not_found"),
    ),
    (
        "responses",
        "POST",
        "/responses",
        lambda ids: {"model": "payer", "input": ids.decision},
        (400, "approval_not_found"),
    ),
    (
        "responses/compact",
        "POST",
        "/responses/compact",
        lambda ids: {"model": "recall", "previous_response_id": ids.response},
        (400, "previous_response_not_found"),
    ),
    ("chat/completions", "POST", "/chat/completions", lambda ids: {"messages": ids.chat}, OWN),
    ("responses/<response_id>", "GET", "/responses/{response}", None, NOT_FOUND),
    ("responses/<response_id>", "GET", "/responses/{response}?stream=true", None, NOT_FOUND),
    ("responses/<response_id>", "DELETE", "/responses/{response}", None, NOT_FOUND),
    ("responses/<response_id>/cancel", "POST", "/responses/{running}/cancel", None, NOT_FOUND),
    ("responses/<response_id>/input_items", "GET", "/responses/{response}/input_items", None, NOT_FOUND),
    *(
        ("responses/<response_id>/feedback", method, "/responses/{response}/feedback", body, NOT_FOUND)
        for method, body in (("GET", None), ("POST", lambda _: {"rating": "up"}), ("DELETE", None))
    ),
    ("conversations", "GET", "/conversations", None, OWN),
    ("conversations", "GET", "/conversations?after={conversation}", None, (400, "invalid_value")),
    (
        "conversations",
        "POST",
        "/conversations",
        lambda ids: {"items": [{"type": "item_reference", "id": ids.item}]},
        (400, "item_not_found"),
    ),
    ("conversations/<conversation_id>", "GET", "/conversations/{conversation}", None, NOT_FOUND),
    (
        "conversations/<conversation_id>",
        "POST",
        "/conversations/{conversation}",
        lambda _: {"metadata": {"a": "b"}},
        NOT_FOUND,
    ),
    ("conversations/<conversation_id>", "DELETE", "/conversations/{conversation}", None, NOT_FOUND),
    ("conversations/<conversation_id>/items", "GET", "/conversations/{conversation}/items", None, NOT_FOUND),
    (
        "conversations/<conversation_id>/items",
        "POST",
        "/conversations/{conversation}/items",
        lambda _: NOTE,
        NOT_FOUND,
    ),
    *(
        ("conversations/<conversation_id>/items/<item_id>", method, path, None, NOT_FOUND)
        for method in ("GET", "DELETE")
        for path in ("/conversations/{conversation}/items/{item}", "/conversations/shared/items/{item}")
    ),
    ("conversations/<conversation_id>/turns", "GET", "/conversations/{conversation}/turns", None, NOT_FOUND),
    *(
        ("conversations/<conversation_id>/turns/<turn_id>/undo", "POST", path, None, NOT_FOUND)
        for path in (
            "/conversations/{conversation}/turns/{response}/undo",
            "/conversations/shared/turns/{response}/undo",
        )
    ),
    ("markdown", "POST", "/markdown", lambda _: {"texts": ["hi"]}, OWN),
    ("workers/status", "GET", "/workers/status", None, OWN),
    ("approvals/<approval_id>", "GET", "/approvals/{decision[0][approval_request_id]}", None, NOT_FOUND),
    ("files", "GET", "/files", None, OWN),
    ("files", "POST", "/files", None, OWN),
    ("files/<file_id>", "GET", "/files/{file}", None, NOT_FOUND),
    ("files/<file_id>", "DELETE", "/files/{file}", None, NOT_FOUND),
    ("files/<file_id>/content", "GET", "/files/{file}/content", None, NOT_FOUND),
    ("models", "GET", "/models", None, OWN),
    ("models/<model>", "GET", "/models/recall", None, OWN),
]
UNKNOWN = SimpleNamespace(
    response="resp_" + "0" * 50,
    running="resp_" + "1" * 50,
    conversation="unknown",
    item="msg_unknown",
    file="file-" + "0" * 32,
    decision=[{"type": "mcp_approval_response", "approval_request_id": "mcpr_unknown", "approve": True}],
)


@pytest.fixture
def hers(alice):
    agents.recall()
    agents.payer()
    agents.gated()
    response = alice.wait(alice.say("her secret", conversation="hers", background=True))
    ok(
        alice.http.post(
            f"/responses/{response['id']}/feedback", json={"rating": "down", "comment": "her secret"}
        )
    )
    alice.say("her secret", conversation="shared")
    return SimpleNamespace(
        response=response["id"],
        running=alice.say(model="gated", background=True)["id"],
        conversation="hers",
        file=upload(alice, b"her secret", "her secret"),
        item=alice.get("/conversations/hers/items", order="asc")["first_id"],
        chat=[
            *HELLO,
            ok(alice.http.post("/chat/completions", json={"messages": HELLO}))["choices"][0]["message"],
            *HELLO,
        ],
        decision=decide(alice.say("5", model="payer")),
    )


def send(caller, row, ids):
    _, method, path, body, _ = row
    if (method, path) == ("POST", "/files"):
        return post_file(caller)
    return caller.http.request(method, path.format(**vars(ids)), json=body(ids) if body else None)


def view_of(alice, hers):
    paths = ["/files", "/conversations", "/conversations/hers/items", f"/responses/{hers.response}"]
    return [alice.get(path) for path in (*paths, f"/responses/{hers.response}/feedback")]


def test_the_table_has_every_route_and_method():
    turns = [("POST", "responses"), ("POST", "chat/completions")]
    assert {(method, route) for route, method, *_ in TABLE} == {*turns, *served(router)}


@pytest.mark.parametrize("known", [True, False], ids=["with data", "new"])
@pytest.mark.parametrize("who", ["another user", "another tenant", "anonymous", "another case"])
def test_a_foreign_id_is_answered_as_an_unknown_one(api, alice, hers, who, known):
    outsider = {
        "another user": lambda: api.user("bob"),
        "another tenant": lambda: api.user("alice", key=new_key("other")),
        "anonymous": api.user,
        "another case": lambda: api.user("Alice"),
    }[who]()
    if known:
        outsider.say("mine", conversation="shared")
    before = view_of(alice, hers)

    # The first row makes a conversation under her id, so it goes last.
    for row in reversed(TABLE):
        reply = send(outsider, row, hers)
        assert (reply.status_code, (reply.json().get("error") or {}).get("code")) == row[-1], row
        assert "her secret" not in reply.text
        if row[-1] != OWN:
            assert reply.json() == send(outsider, row, UNKNOWN).json(), row

    assert view_of(alice, hers) == before
    assert alice.get(f"/responses/{hers.running}")["status"] in ("queued", "in_progress")
    ok(alice.post(hers.decision, model="payer"))


@pytest.mark.parametrize("row", [row for row in TABLE if "shared" not in row[2]], ids=lambda r: r[1] + r[2])
def test_the_same_requests_work_for_the_owner(alice, hers, row):
    assert send(alice, row, hers).status_code == 200
