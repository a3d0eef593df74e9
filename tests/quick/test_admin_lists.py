"""The admin's lists: roles, tenants, filters, search, sorting and cost. Rows come from the ORM."""

import json
import re
from datetime import timedelta
from types import SimpleNamespace

import pytest
from django.contrib.admin.models import LogEntry
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.urls import resolve

from agenthost.admin import filters, paging
from agenthost.models import Erasure, Grant
from checkpoints_app.models import PruneRun
from sessions_app import audit, clock, codec
from sessions_app.models import Action, ApiKey, Approval, AuditEntry, EndUser, Feedback, Session, Tenant, Turn
from sessions_app.scopes import across_users
from sessions_app.stores import keys, owners
from tests.support.admin import IDS, MARKUP, PATHS, path_of, words
from tests.support.database import change
from tests.support.webhooks import past_delivery

pytestmark = pytest.mark.django_db
SCOPED = ("tenants", "keys", "users", "sessions", "actions", "approvals", "failures", "audit", "erasures")
SCOPED += ("feedback", "tool_failures", "webhooks", "deliveries")
LISTS = (*SCOPED, "pruning", "operators")
LARGE = ("users", "sessions", "actions", "approvals", "failures", "feedback", "tool_failures", "audit")


def add_person(tenant_name, name):
    """A person with one row in each list of their tenant, by the list's name."""
    with across_users(write=True):
        user = owners.find_or_create(tenant_name, name)
        owner, tenant = user.as_owner(), user.tenant
        whose = {"end_user_id": user.id, "tenant_id": tenant.id}
        session = Session.objects.create(**whose, kind="conversation", key=f"talk {name}", agent="helper")
        ids = {"response_id": f"resp_{user.id}", "call_id": f"call {name}"}
        turn = Turn(**whose, **ids, session=session, status="failed")
        turn.ending = codec.stored(owner, turn, "ending", b'{"error": {"cause": "agent_error"}}')
        turn.save()
        approval = Approval(**whose, session=session, turn=turn, public_id=f"mcpr_{user.id}")
        approval.item = codec.stored(owner, approval, "item", json.dumps({"name": f"pay {name}"}).encode())
        approval.save()
        action = Action.objects.create(
            **whose, session_id=session.id, turn_id=turn.id, tool=f"pay {name}", outcome="failed"
        )
        rating = Feedback.objects.create(**whose, turn=turn, rating="down", agent="helper")
    keys.create(tenant, actor="test", label=f"key {name}")
    about = {"actor": "test", "tenant": tenant.name, "subject": user.id}
    delivery = past_delivery(owner, removed=False)
    return SimpleNamespace(
        webhooks=delivery.webhook,
        deliveries=delivery,
        tenants=tenant,
        keys=ApiKey.objects.latest("id"),
        users=user,
        sessions=session,
        actions=action,
        approvals=approval,
        failures=turn,
        feedback=rating,
        tool_failures=action,
        audit=audit.record("reveal", **about, reason=f"about {name}", session=session.id),
        erasures=Erasure.objects.create(**about, public_id=f"era_{user.id}", scope="session", audit_entry=1),
    )


@pytest.fixture
def people(db):
    names = {"ann": "ours", "bob": "ours", "eve": "theirs"}
    return SimpleNamespace(**{name: add_person(tenant, name) for name, tenant in names.items()})


@pytest.fixture
def log_in(db, client, django_user_model):
    client.defaults["HTTP_HOST"] = "localhost"

    def log_in(role, *tenants):
        account, _ = django_user_model.objects.get_or_create(username="sam", is_staff=True)
        Grant.objects.filter(account=account).delete()
        for tenant in Tenant.objects.filter(name__in=tenants) if tenants else [None]:
            Grant.objects.create(account=account, role=role, tenant=tenant)
        client.force_login(account, "django.contrib.auth.backends.ModelBackend")
        client.get(path_of("search"))  # The first page audits the login.

    return log_in


@pytest.fixture
def listed(client):
    def listed(name, **query):
        reply = client.get(path_of(name, **query))
        assert reply.status_code == 200, (name, query)
        return reply.context["cl"].result_list

    return listed


@pytest.mark.parametrize("role", Grant.RANKS)
@pytest.mark.parametrize("tenants", [(), ("ours",)])
def test_each_role_gets_its_lists_and_buttons(people, log_in, client, role, tenants):
    log_in(role, *tenants)
    replies = {name: client.get(path_of(name)) for name in LISTS}
    audits, administers = not tenants and role != "viewer", not tenants and role == "administrator"
    allowed = {*SCOPED, *["pruning"] * (not tenants), *["operators"] * administers}
    assert {name: reply.status_code for name, reply in replies.items()} == {
        name: 200 if name in allowed else 403 for name in LISTS
    }
    assert {name for name in LISTS if f'href="{path_of(name)}"' in replies["users"].text} == allowed
    buttons = {action["title"] for name in allowed for action in replies[name].context["actions_list"]}
    assert buttons == {
        *["Export", "Verify"] * audits,
        *["New tenant", "Rename an agent", "Prune now", "Grant a role"] * administers,
    }
    assert ("Revoke" in words(replies["keys"]).replace("Revoked", "")) == (role == "administrator")
    assert ("about ann" in words(replies["audit"])) == (role != "viewer")


@pytest.mark.parametrize("name", SCOPED)
def test_another_tenant_is_in_no_row_choice_count_or_search(people, log_in, client, listed, name):
    log_in("administrator", "ours", "default")
    ours, theirs = getattr(people.ann, name), getattr(people.eve, name)
    reply = client.get(path_of(name))
    rows = reply.context["cl"].result_list
    assert (ours in rows, theirs in rows, reply.context["cl"].result_count) == (True, False, len(rows))
    assert "theirs" not in reply.text
    for term in ("eve", "theirs", "talk eve", "call eve", str(theirs).rstrip("…")):
        assert listed(name, q=term) == []
    if name != "tenants":
        assert client.get(path_of(name, tenant=people.eve.tenants.id)).status_code == 404


def test_another_tenants_person_narrows_no_list(people, log_in, client, listed):
    log_in("administrator", "ours")
    assert client.get(path_of("sessions", user=people.eve.users.id)).status_code == 404
    assert listed("audit", subject=people.eve.users.id) == []
    assert "eve" not in words(client.get(path_of("audit", subject=people.eve.users.id))).split()


@pytest.mark.parametrize("name", LISTS)
def test_a_lookup_or_an_order_that_a_list_does_not_offer_is_ignored(people, log_in, listed, name):
    log_in("administrator")
    typed = {
        "id__lt": 0,
        "digest__startswith": "x",
        "reason": "x",
        "account__password__gt": "z",
        "_facets": 1,
    }
    assert listed(name, **typed, o="99.x", all="", e=1, _popup=1) == listed(name)


def test_a_choice_that_a_filter_does_not_offer_lists_and_exports_nothing(people, log_in, client, listed):
    log_in("administrator")
    for name, field in (("sessions", "status"), ("audit", "action"), ("keys", "state")):
        assert listed(name, **{field: "faild"}) == []
        assert "has no choice “faild”" in words(client.get(path_of(name, **{field: "faild"})))
    assert client.post(path_of("audit_export", action="faild"), {"format": "csv"}).status_code == 400


def test_filters_keep_what_they_name(people, log_in, listed):
    log_in("administrator")
    ann, bob, eve = people.ann, people.bob, people.eve
    change(EndUser, {"held_since": clock.now()}, id__in=[ann.users.id, eve.users.id])
    change(EndUser, {"suspended": True}, id=bob.users.id)
    Tenant.objects.filter(name="theirs").update(suspended=True)
    Erasure.objects.exclude(id=bob.erasures.id).update(finished_at=clock.now())
    keys.revoke(bob.keys, actor="test")
    scheduled, _ = (PruneRun.objects.create(scheduled=value) for value in (True, False))

    for name in ("keys", "users", "sessions", "approvals", "failures", "erasures"):
        assert listed(name, tenant=eve.tenants.id) == [getattr(eve, name)]
    assert listed("users", state="held") == [eve.users, ann.users]
    assert listed("users", state="held", tenant=ann.tenants.id) == [ann.users]
    assert listed("users", state="suspended") == [bob.users]
    assert listed("tenants", state="suspended") == [eve.tenants]
    assert listed("keys", state="revoked") == [bob.keys]
    assert listed("erasures", state="pending") == [bob.erasures]
    assert listed("sessions", user=bob.users.id) == [bob.sessions]
    assert listed("audit", subject=bob.users.id) == [bob.audit]
    assert listed("audit", action="reveal", tenant=ann.tenants.id) == [bob.audit, ann.audit]
    assert listed("pruning", by="schedule") == [scheduled]
    assert (len(listed("operators", role="administrator")), listed("operators", role="viewer")) == (1, [])


def test_only_failed_turns_and_waiting_approvals_are_listed(people, log_in, listed):
    log_in("viewer")
    change(Turn, {"status": "completed"}, id=people.ann.failures.id)
    change(Approval, {"decided_at": clock.now()}, id=people.ann.approvals.id)
    change(Session, {"deleted_at": clock.now()}, id=people.bob.sessions.id)
    assert listed("failures") == [people.eve.failures, people.bob.failures]
    assert listed("approvals") == [people.eve.approvals]
    assert listed("failures", q="ann") == listed("approvals", q="ann") == listed("approvals", q="bob") == []
    assert listed("sessions", q="talk bob") == [people.bob.sessions]


def test_many_tenants_are_not_offered_as_choices(people, log_in, client, monkeypatch):
    log_in("viewer")
    monkeypatch.setattr(filters, "MAX_TENANT_CHOICES", 2)
    assert "?tenant=" not in client.get(path_of("users")).text
    page = words(client.get(path_of("users", tenant=people.ann.tenants.id)))
    assert ("ours" in page, "theirs" in page) == (True, False)


def test_search_takes_a_whole_id_and_keeps_the_filters(people, log_in, listed):
    log_in("viewer")
    bob = people.bob
    terms = [(name, " bob ") for name in (*LARGE, "keys")]
    terms += [("sessions", "talk bob"), ("failures", "call bob"), ("failures", bob.failures.response_id)]
    terms += [("tenants", "OUR"), ("keys", bob.keys.prefix), ("erasures", bob.erasures.public_id)]
    for name, term in terms:
        assert listed(name, q=term) == [getattr(bob, name)], (name, term)
    for name in LARGE:
        assert listed(name, q="bo") == listed(name, q="bob", tenant=people.eve.tenants.id) == []


def test_a_sortable_column_reverses_its_list_and_no_other_column_sorts(people, log_in, client, listed):
    log_in("viewer")
    for name in LARGE:
        changelist = client.get(path_of(name)).context["cl"]
        [sortable] = map(changelist.list_display.index, changelist.sortable_by)
        assert listed(name, o=sortable) == listed(name, o=f"-{sortable}.0")[::-1]
        for other in set(range(len(changelist.list_display))) - {sortable}:
            assert listed(name, o=other) == changelist.result_list, (name, other)


def test_sessions_are_sorted_by_activity(people, log_in, listed):
    ann, bob, eve = people.ann.sessions, people.bob.sessions, people.eve.sessions
    change(Session, {"active_at": clock.now() + timedelta(hours=1)}, id=ann.id)
    log_in("viewer")
    assert listed("sessions") == [ann, eve, bob]
    assert listed("sessions", tenant=ann.tenant_id) == [ann, bob]
    log_in("viewer", "ours")
    assert listed("sessions") == [ann, bob]


def test_the_count_is_capped_and_every_row_can_still_be_reached(log_in, client, listed, monkeypatch):
    monkeypatch.setattr(paging, "COUNT_CAP", 60)
    runs = PruneRun.objects.bulk_create(PruneRun(scheduled=True) for _ in range(120))
    log_in("viewer")
    pages = [words(client.get(path_of("pruning", p=page))) for page in (1, 2, 3)]
    assert pages[0].endswith("1–50 of 60+ Next")
    assert pages[1].endswith("51–100 of 100+ Previous Next")
    assert pages[2].endswith("101–120 of 120 Previous")
    assert [run for page in (1, 2, 3) for run in listed("pruning", p=page)] == runs[::-1]


def test_more_rows_take_no_more_queries(people, log_in, client, django_user_model):
    def queries(name):
        with CaptureQueriesContext(connection) as captured:
            client.get(path_of(name))
        return len(captured)

    log_in("administrator")
    PruneRun.objects.create(scheduled=True)
    before = {name: queries(name) for name in LISTS}
    for number in range(3):
        tenant = add_person(f"tenant-{number}", "ann").tenants
        Grant.objects.create(account=django_user_model.objects.get(), role="viewer", tenant=tenant)
        PruneRun.objects.create(scheduled=True)
    assert {name: queries(name) for name in LISTS} == before
    # PostgreSQL takes more, to enter and leave each scope.
    assert max(before.values()) <= (20 if connection.vendor == "sqlite" else 25)


@pytest.mark.sqlite_only
@pytest.mark.parametrize("tenants", [(), ("ours",)])
def test_a_search_or_a_narrow_filter_walks_no_table_and_no_whole_tenant(people, log_in, client, tenants):
    # SQLite keeps no statistics here, so it plans for a few rows as it does for millions.
    log_in("viewer", *tenants)
    user = people.ann.users.id
    paths = [path_of("search", s="an"), *(path_of(name, q="ann") for name in LARGE)]
    paths += [
        path_of("sessions", user=user),
        path_of("deliveries", q="resp_1"),
        path_of("audit", subject=user),
        path_of("audit", action="export"),
    ]
    with CaptureQueriesContext(connection) as captured:
        assert {client.get(path).status_code for path in paths} == {200}
    for sql in [
        query["sql"] for query in captured if re.search("LIMIT (20|1001)\\b|ORDER BY .* DESC$", query["sql"])
    ]:
        with connection.cursor() as cursor:
            plan = str(cursor.execute(f"EXPLAIN QUERY PLAN {sql}").fetchall())
        assert not re.search(r"SCAN sessions_app|\(tenant(_id)?=\?\)", plan), sql


def test_djangos_own_forms_are_not_served_and_its_log_stays_empty(people, log_in, client):
    log_in("administrator")
    user, entries = people.ann.users, AuditEntry.objects.count()
    selected = {"action": "delete_selected", "post": "yes", "index": 0}
    for name in SCOPED:
        pk = getattr(people.ann, name).pk
        for view in ("add/", f"{pk}/change/", f"{pk}/delete/", f"{pk}/history/"):
            assert client.post(path_of(name) + view, {"post": "yes"}).status_code == 404
        client.post(path_of(name), {**selected, "_selected_action": pk})
        assert getattr(people.ann, name) in client.get(path_of(name)).context["cl"].result_list
    assert client.get("/admin/autocomplete/").status_code == 404
    assert AuditEntry.objects.count() == entries
    assert (
        client.post(path_of("user_hold", {"user_id": user.id}), {"reason": "A dispute."}).status_code == 302
    )
    assert not LogEntry.objects.exists()


def test_markup_stays_text_in_rows_filters_and_the_search_box(log_in, client):
    person = add_person("ours", MARKUP)
    log_in("administrator")
    for name in SCOPED:
        for query in ({"user": person.users.id}, {"q": MARKUP, MARKUP: MARKUP, "state": MARKUP}):
            assert "<img" not in client.get(path_of(name, **query)).text, name


def test_a_projects_atomic_requests_wrap_no_action():
    # An erasure's batches would otherwise become one long transaction.
    for name in set(PATHS) - {"login", "logout"}:
        assert resolve(path_of(name, dict.fromkeys(IDS, 1))).func._non_atomic_requests == {"default"}, name
