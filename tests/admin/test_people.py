"""A person's page, the search and the audit log leave nothing out, and say what their forms do."""

import json
import re
from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from agenthost.admin import paging
from agenthost.governance import holds, policy
from agenthost.models import Erasure
from sessions_app import audit, clock
from sessions_app.models import Action, ApiKey, Delivery, EndUser, Item, Session, Tenant
from sessions_app.scopes import across_users
from sessions_app.stores import owners
from tests.governance.people import BY, command
from tests.support.admin import SECRET, audited, operator, path_of, words
from tests.support.database import new_key, rows
from tests.support.forms import open_form


def person(name="pat", tenant="default"):
    with across_users(write=True):
        return owners.find_or_create(tenant, name)


def listed(client, **query):
    return client.get(path_of("audit", **query)).context["cl"].result_list


def test_each_list_on_a_persons_page_says_what_it_leaves_out_and_links_to_it(admin):
    user = person()
    whose = {"end_user_id": user.id, "tenant_id": user.tenant_id}
    with across_users(write=True):
        for number in range(7):
            Session.objects.create(**whose, kind="conversation", key=f"talk-{number}", agent="helper")
            Action.objects.create(**whose, session_id=0, turn_id=number, tool="pay")
    for number in range(paging.PAGE_SIZE + 2):
        audit.record("reveal", actor=f"operator:{number}", tenant="default", subject=user.id)
    holds.place(user.as_owner(), **BY)

    page = words(admin.get(path_of("user", {"user_id": user.id})))

    assert page.count("Revealed content") == paging.PAGE_SIZE
    for cut in ("5 of 7 Every session", "50 of 52 Every look", "5 of 7 Every tool that ran"):
        assert f"The latest {cut}" in page
    assert len(listed(admin, subject=user.id, action="looked", p=2)) == 2


def test_search_reaches_every_match(admin):
    names = [person(f"pat-{number:02}").user_id for number in range(paging.PAGE_SIZE + 2)]
    person("quinn")

    first, second = (admin.get(path_of("search", s="pat", p=page)) for page in (1, 2))

    assert [hit.title for page in (first, second) for hit in page.context["page"]] == names
    assert words(first).endswith("1–50 of more than 50 Next")
    assert "Show all results" in admin.get(path_of("search", s="pat"), headers={"HX-Request": "true"}).text


def test_search_finds_every_id_that_the_host_gives_out_however_it_is_pasted(ours, admin):
    [user], [delivery] = rows(EndUser), rows(Delivery)
    session = path_of("session", ours.ids)
    targets = {
        ours.approval_id: path_of("approval", ours.ids),
        **{item.public_id: session for item in rows(Item, turn_id=ours.turn_id)[:-1]},
        ours.file_id: path_of("user_files", ours.ids),
        new_key("ours"): path_of("keys"),
        str(ApiKey.objects.get(id=ours.key_id)): path_of("keys"),
        rows(Delivery)[0].public_id: path_of("deliveries"),
        Tenant.objects.get(name="ours").webhooks.get(id=delivery.webhook_id).public_id: path_of("webhooks"),
        Erasure.objects.get().public_id: path_of("receipt", ours.ids),
        holds.place(user.as_owner(), **BY).id: path_of("user", ours.ids),
        "a-ours-agent/u-someone/c-ours-talk": session,
    }
    response = ours.first["id"]
    pastes = (f' "{response}",\n', f"“{response}”", f"`{response}`\u200b", f"{response[:9]}\n{response[9:]}")
    targets |= dict.fromkeys([*pastes, f"https://example.com/v1/responses/{response}"], session)
    outsider = operator("sam", "administrator", "theirs")

    for term, target in targets.items():
        assert admin.get(path_of("search", s=term))["location"].partition("?")[0] == target, term
        assert "Nothing has this id" in words(outsider.get(path_of("search", s=term))), term
    assert ours.file_id in words(admin.get(path_of("search", s=ours.file_id), follow=True))
    assert len(admin.get(path_of("sessions", q=" 'ours-talk', ")).context["cl"].result_list) == 1


@pytest.mark.sqlite_only
def test_items_are_searched_only_for_an_id_that_nothing_else_can_have(admin):
    user = person(f"user_{'a' * 27}")
    for term, asks in {user.user_id: False, f"resp_{'0' * 50}": False, f"msg_{'0' * 32}": True}.items():
        with CaptureQueriesContext(connection) as captured:
            admin.get(path_of("search", s=term))
        assert any("sessions_app_item" in query["sql"] for query in captured) == asks, term


def test_each_hold_is_shown_and_released_by_itself(admin):
    ids = {"user_id": (user := person()).id}
    place_one, place_two = (open_form(admin, path_of("user_hold", ids)) for _ in range(2))
    place_one(reason="Case one")
    release_the_only = open_form(admin, path_of("user_release", ids))

    page = words(place_two(reason="Case two"))

    assert "operator:root Case one" in page and "operator:root Case two" in page
    assert "Case" not in words(operator("sam", "viewer").get(path_of("user", ids)))
    assert "Nothing was done" in words(release_the_only(reason="Closed"), 409)
    release = open_form(admin, path_of("user_release", ids))
    assert "Choose the hold" in words(release(reason="Closed"))
    page = words(release(reason="Closed", hold=holds.in_place(rows(EndUser, id=user.id)[0])[0].id))
    assert ("Case one" in page, "Case two" in page) == (False, True)
    assert "Case two" not in words(open_form(admin, path_of("user_release", ids))(reason="Closed"))
    assert rows(EndUser, held_since__isnull=False) == []


def test_revealed_memory_is_a_page_that_can_be_reloaded(ours, admin):
    path = path_of("user_memory", ours.ids)

    assert open_form(admin, path)(reason="Ticket 1").redirect_chain == [(path, 302)]

    assert f"{SECRET} value" in words(admin.get(path))
    assert len(audited("reveal")) == 1
    assert SECRET not in operator("ann", "auditor").get(path).text


def test_the_erase_form_and_the_receipt_say_which_reason_and_suspension_stay(admin):
    user = person()
    policy.suspend_user(user.as_owner(), True, actor="test", reason="Earlier words")
    path = path_of("user_erase", {"user_id": user.id})
    assert "Suspension test Earlier words" in words(admin.get(path_of("user", {"user_id": user.id})))

    form = words(admin.get(path))
    receipt = words(open_form(admin, path)(reason="Ticket 7", confirmation="erase"))

    assert "only the reason that you give here is kept" in form and "suspended, and stays so" in form
    assert "Reason that is kept Ticket 7 Suspension Still suspended" in receipt
    assert "Earlier words" not in words(admin.get(path_of("audit")))
    ids = {"erasure_id": Erasure.objects.get().id}
    assert admin.get(path_of("search", s="pat"))["location"] == path_of("receipt", ids)
    assert "lifted since" in words(open_form(admin, path_of("receipt_unsuspend", ids))(reason="Settled"))
    assert not person().suspended


def test_the_audit_log_and_its_exports_follow_the_filters(admin, monkeypatch):
    def record(action, actor, **details):
        return audit.record(action, actor=actor, tenant="default", **details)

    long_ago = clock.now() - timedelta(days=40)
    with monkeypatch.context() as patch:
        patch.setattr(clock, "now", lambda: long_ago)
        old = record("approval.approved", "operator:ann", agent="payer", approval="mcpr_1")
    denied = record("approval.denied", "operator:ann", agent="helper", approval="mcpr_2")
    other = record("policy.change", "operator:bea", changes={"suspended_agents": [[], ["payer"]]})
    day = (long_ago + timedelta(days=2)).date().isoformat()

    for query, wanted in (
        ({"actor": "ann"}, [old, denied]),
        ({"agent": "payer"}, [old, other]),
        ({"status": "refused"}, [denied]),
        ({"to": day}, [old]),
        ({"from": day, "actor": "operator:ann"}, [denied]),
    ):
        page = admin.get(path_of("audit", **query))
        assert page.context["cl"].result_list == wanted[::-1]
        export = re.search(r'href="(/admin/audit/export/[^"]*)"', page.text)[1].replace("&amp;", "&")
        options = [f"--{name}={value}" for name, value in query.items()]
        for text in (
            admin.post(export, {"format": "jsonl"}).getvalue(),
            command("audit", "export", *options),
        ):
            assert [json.loads(line)["id"] for line in text.splitlines()] == [one.id for one in wanted]
    assert "is not a day" in words(admin.post(path_of("audit_export", to="soon"), {"format": "csv"}), 400)


@pytest.mark.sqlite_only
@pytest.mark.parametrize("tenant", [None, "default"])
def test_an_index_serves_each_filter_of_the_audit_log_and_each_search(tenant):
    client = operator("sam", "viewer", tenant)
    paths = [path_of("audit", **query) for query in ({"actor": "key:1"}, {"agent": "a"}, {"days": 7})]
    with CaptureQueriesContext(connection) as captured:
        for path in [*paths, *(path_of("search", s=f"{kind}_{'0' * 32}") for kind in ("hold", "msg"))]:
            assert client.get(path).status_code == 200

    for sql in (query["sql"] for query in captured if re.search(r"LIMIT (50|51|1001)\b", query["sql"])):
        with connection.cursor() as cursor:
            plan = str(cursor.execute(f"EXPLAIN QUERY PLAN {sql}").fetchall())
        # An item is looked for under each user, and a tenant's list is short.
        if "sessions_app_item" in sql:
            assert "item_by_public_id (end_user_id=? AND public_id=?)" in plan
        elif 'FROM "sessions_app_tenant"' not in sql:
            assert not re.search(r"SCAN sessions_app|\(tenant(_id)?=\?\)", plan), sql


def test_audit_entries_are_in_words(admin):
    made = clock.now().isoformat()
    for action, details in {
        "identity.refused": {"code": "invalid_api_key", "count": 3},
        "erase.finish": {"deleted": {"end_user": 1, "stored_file": 1200}},
        "ledger.replay": {"fact": "hold.place", "at": made, "of": {"uid": "x"}, "entry": [1, "0" * 72]},
        "prune": {"run": 1, "bytes_freed": 2048},
        "some.new_action": {},
    }.items():
        audit.record(action, actor="system", **details)

    page = words(admin.get(path_of("audit"))).partition("Reason")[2]

    for said in ("an API key was missing", "rows deleted 1,201", "placed a legal hold", "freed 2.0 KB"):
        assert said in page
    assert not re.search(r"[_{\[]|\w\.[a-z]|\dT\d|0{72}", page)
