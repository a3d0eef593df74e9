import json
import re
import select
import threading
from urllib.parse import quote

import pytest
from django.db import connection

from agenthost.governance import export
from agenthost.ops.urls import router
from sessions_app import audit
from sessions_app.models import ApiKey, AuditEntry, Session
from sessions_app.stores import keys
from tests.governance.people import actions, census, leave_traces, unzipped
from tests.support import agents
from tests.support.client import ok, refusal
from tests.support.database import everything_stored, new_key, rows
from tests.support.routes import served

WHY = {"reason": "Ticket 1"}
CALLS = served(router)


def path_of(route, **values):
    return "/" + re.sub(r"<(\w+)>", lambda name: str(values.get(name[1], 1)), route)


def test_delete_my_account_is_one_call(api, operator):
    carol, ops = leave_traces(api, "carol", key=new_key("acme")), operator("acme")

    receipt = ok(ops.delete("/users/carol", params=WHY))

    assert not any(census(carol).values())
    assert b"carol" not in everything_stored()
    assert (receipt["status"], receipt["actor"]) == (
        "completed",
        f"key:{rows(ApiKey, operator=True)[0].prefix}",
    )
    assert ok(ops.get(f"/erasures/{receipt['id']}")) == receipt
    assert refusal(operator().get(f"/erasures/{receipt['id']}")) == (404, "not_found")
    assert refusal(ops.delete("/users/carol", params=WHY)) == (404, "not_found")


def idle_until_ended():
    raw = connection.connection
    raw.execute("SET LOCAL idle_in_transaction_session_timeout = 500")
    assert select.select([raw.fileno()], [], [], 120)[0]


def become_a_standby():
    connection.connection.execute("SET LOCAL transaction_read_only = on")


@pytest.mark.postgresql_only
@pytest.mark.parametrize("fault", [idle_until_ended, become_a_standby])
def test_a_transaction_that_postgresql_gives_up_is_a_503_and_can_be_repeated(
    api, operator, monkeypatch, fault
):
    api.user("carol", key=new_key("acme")).http.post("/conversations", json={}).raise_for_status()
    ops, record = operator("acme"), audit.record
    with monkeypatch.context() as patch:
        patch.setattr(audit, "record", lambda *given, **named: fault() or record(*given, **named))
        assert refusal(ops.delete("/users/carol", params=WHY)) == (503, "database_unavailable")

    assert ok(ops.delete("/users/carol", params=WHY))["status"] == "completed"


def test_every_route_needs_a_live_operator_key(operator):
    ops, revoked = operator(), new_key(operator=True)
    keys.revoke(rows(ApiKey)[-1], actor="test")

    for token in ("", "Bearer ahk_wrong", f"Bearer {new_key()}", f"Bearer {revoked}"):
        answers = {
            refusal(ops.request(method, path_of(route), params=WHY, headers={"authorization": token}))
            for method, route in CALLS
        }
        assert answers == {(401, "invalid_operator_key")}

    assert actions().count("identity.refused") == 1


def test_an_operator_key_runs_no_turns(api):
    assert api.user("alice", key=new_key(operator=True)).refusal() == (401, "invalid_api_key")


def test_a_key_reaches_nothing_of_another_tenant(api, operator):
    carol, ops = leave_traces(api, "carol"), operator("acme")
    before, session = census(carol), rows(Session)[0]

    answers = {
        refusal(ops.request(method, path_of(route, user_id="carol", session_id=session.id), params=WHY))
        for method, route in CALLS
        if "<user_id>" in route
    }

    assert answers == {(404, "not_found")}
    assert ok(ops.get("/users"))["data"] == []
    assert [entry["tenant"] for entry in ok(ops.get("/audit"))["data"]] == ["acme"]
    assert {json.loads(line)["tenant"] for line in ops.get("/audit/export").text.splitlines()} == {"acme"}
    assert refusal(ops.delete("/tenant", params={**WHY, "confirm": "default"})) == (400, "invalid_value")
    assert census(carol) == before


def test_a_hold_refuses_erasure_and_each_step_is_in_the_audit_log(api, operator):
    leave_traces(api, "carol"), leave_traces(api, "dave")
    ops = operator()

    assert refusal(ops.put("/users/carol/hold")) == (400, "missing_reason")
    assert ok(ops.put("/users/carol/hold", params=WHY))["changed"]
    assert [user["id"] for user in ok(ops.get("/users", params={"held": "true"}))["data"]] == ["carol"]
    assert refusal(ops.delete("/users/carol", params=WHY)) == (409, "legal_hold")
    assert ok(ops.delete("/users/carol/hold", params=WHY))["changed"]

    about_her = ok(ops.get("/audit", params={"user": "carol"}))["data"]
    assert [entry["action"] for entry in about_her] == [
        "approval.approved",
        "approval.used",
        "hold.place",
        "erase.refused",
        "hold.release",
    ]
    verdict = ok(ops.get("/audit/verify"))
    AuditEntry._base_manager.filter(id=verdict["entries"]).delete()
    assert (verdict["intact"], ok(ops.get("/audit/verify", params={"head": verdict["head"]}))["intact"]) == (
        True,
        False,
    )


@pytest.mark.parametrize(
    ("user_id", "folder"),
    [
        ("auth0|1", "auth0%7C1"),
        ("a b+c@example.com", "a b+c@example.com"),
        ("100%2F?#", "100%252F%3F#"),
        ("名前", "名前"),
    ],
)
def test_any_user_id_can_be_addressed(api, operator, user_id, folder):
    agents.recall()
    api.user(headers={"x-agent-user-id": user_id.encode()}).say(conversation="c")
    ops, path = operator(), f"/users/{quote(user_id, safe='')}"

    assert {"id": user_id, "sessions": 1, "turns": 1}.items() <= ok(ops.get(path)).items()
    assert f"a-recall/u-{folder}/c-c.json" in unzipped(ops.get(f"{path}/export").content)
    assert ok(ops.delete(path, params=WHY))["status"] == "completed"


def test_a_slash_in_a_user_id_cannot_choose_another_route(api, operator):
    leave_traces(api, "carol")
    ops = operator()
    ok(ops.put("/users/carol/hold", params=WHY))

    assert refusal(ops.delete("/users/carol%2Fhold", params=WHY)) == (404, "not_found")

    assert ok(ops.get("/users/carol"))["held_since"]


def test_an_export_is_sent_while_it_is_being_read(api, operator, monkeypatch):
    leave_traces(api, "carol")
    first_arrived = threading.Event()

    def slow_file(*given):
        given[-1].close()
        yield b"first"
        yield b"second" if first_arrived.wait(30) else b"held back"

    monkeypatch.setattr(export, "_read_back", slow_file)
    with operator().stream("GET", "/users/carol/export") as reply:
        chunks = reply.iter_bytes()
        assert next(chunks) == b"first"
        first_arrived.set()
        assert b"".join(chunks) == b"second"


def test_lists_page_on_past_what_has_been_erased(api, operator):
    agents.recall()
    for name in "cab":
        api.user(name).say(), api.user(name).say()
    ops = operator()

    first = ok(ops.get("/users", params={"limit": 2}))
    ok(ops.delete("/users/b", params=WHY))
    second = ok(ops.get("/users", params={"limit": 2, "after": first["last_id"]}))
    older = ok(ops.get("/users/a/sessions", params={"limit": 1}))
    ok(ops.delete(f"/users/a/sessions/{older['last_id']}", params=WHY))
    newer = ok(ops.get("/users/a/sessions", params={"after": older["last_id"]}))

    assert [([user["id"] for user in page["data"]], page["has_more"]) for page in (first, second)] == [
        (["a", "b"], True),
        (["c"], False),
    ]
    assert (older["has_more"], len(newer["data"]), ok(ops.get("/users/a"))["sessions"]) == (True, 1, 1)


def test_a_suspended_tenant_is_still_governed_by_its_operator_key(alice, operator):
    agents.recall()
    ops = operator()

    changed = ok(ops.patch("/policy", content='\ufeff{"suspended": true,\r\n"retention_days": 9}'.encode()))

    assert changed == ok(ops.get("/policy"))
    assert (changed["retention_days"], alice.refusal()) == (9, (403, "tenant_suspended"))
    assert ops.patch("/policy", json={"retention": 1}).json()["error"]["param"] == "retention"
    assert ok(ops.patch("/policy", json={"suspended": False}))["retention_days"] == 9
    assert alice.say()["status"] == "completed"


@pytest.mark.parametrize("path", ["/users/alice/suspension", "/agents/recall/suspension"])
def test_a_suspension_is_put_and_deleted(alice, operator, path):
    agents.recall()
    alice.say()

    ok(operator().put(path))
    assert alice.refusal()[0] == 403
    ok(operator().delete(path))
    assert alice.say()["status"] == "completed"


def test_a_new_tenant_with_an_erased_ones_name_sees_nothing_of_it(api, operator):
    leave_traces(api, "carol", key=new_key("acme"))
    old = operator("acme")

    receipt = ok(old.delete("/tenant", params={**WHY, "confirm": "acme"}))

    assert refusal(old.get("/policy")) == (401, "invalid_operator_key")
    new = operator("acme")
    assert [entry["action"] for entry in ok(new.get("/audit"))["data"]] == ["key.create"]
    assert refusal(new.get(f"/erasures/{receipt['id']}")) == (404, "not_found")


def test_wrong_routes_and_methods_get_json_errors(operator):
    ops = operator()

    assert refusal(ops.delete("/users/")) == (404, "unknown_route")
    assert refusal(ops.get("/policy", headers={"host": "a b"})) == (400, "invalid_host")
    assert refusal(ops.post("/policy")) == (405, "method_not_allowed")
    assert ops.post("/policy").headers["allow"] == "GET, PATCH"
    assert refusal(ops.delete("/users/a%00b", params=WHY)) == (404, "not_found")


def test_a_body_of_no_stated_length_is_read(operator):
    changed = ok(operator().patch("/policy", content=iter([b'{"retention_days"', b": 9}"])))

    assert changed["retention_days"] == 9
