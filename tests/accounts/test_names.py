import html
import re

import pytest
from django.contrib.auth.models import User
from django.db import connection
from django.test.utils import CaptureQueriesContext

import agenthost
from agenthost.governance import holds
from tests.accounts.browsers import browser, customer
from tests.governance.people import BY, hoarder, owner_of
from tests.support.admin import MARKUP, operator, path_of, words
from tests.support.client import ok
from tests.support.database import everything_stored

LISTS = ("users", "sessions", "actions", "approvals", "failures", "feedback")


@pytest.fixture
def admin():
    return operator("root", "administrator")


def busy(api, name):
    account = customer(name)
    reply = agenthost.run("hoarder", "pay", user=account.pk).approve().send("pay")
    ok(browser(api, account).http.post(f"/responses/{reply.id}/feedback", json={"rating": "down"}))
    agenthost.run("hoarder", "fail", user=account.pk, conversation="talk")
    return owner_of(str(account.pk))


@pytest.fixture(autouse=True)
def agent(by_sign_in):
    hoarder()


def test_pages_show_and_find_the_current_name_and_none_is_stored(api, admin):
    owner, name = busy(api, "before"), f"Zoë {MARKUP}"
    busy(api, "bystander")
    User.objects.filter(pk=owner.user_id).update(username=name, email="zoe@mail.example")
    ids = {"user_id": owner.id}
    admin.post(path_of("user_hold", ids), {"reason": "Case 1"})
    paths = [path_of(page, ids) for page in (*LISTS, "user", "user_erase", "usage", "audit")]
    paths += [path_of("sessions", user=owner.id), path_of("tenant", {"tenant_id": owner.tenant_id})]
    searches = [path_of(page, q=term) for page in LISTS for term in (name, "ZOE@mail.example")]
    searches += [path_of("search", s="zo"), path_of("search", s=name), path_of("usage", user=name)]

    for path in (*paths, *searches):
        page = admin.get(path, follow=True)
        title = re.search(r"<title>(.*?)</title>", page.text, re.DOTALL)[1]
        assert name in words(page) + html.unescape(title), path
        assert MARKUP not in page.text
        assert path in paths or "bystander" not in words(page)
    assert owner.user_id in words(admin.get(path_of("user", ids)))
    User.objects.filter(pk=owner.user_id).update(username="after")
    assert "Zoë".encode() not in everything_stored()


def test_more_rows_cost_no_more_queries_for_names(api, admin):
    def asked():
        with CaptureQueriesContext(connection) as queries:
            for page in (*LISTS, "usage"):
                admin.get(path_of(page))
            admin.get(path_of("search", s="talk"))
        return sum('FROM "auth_user"' in query["sql"] for query in queries)

    busy(api, "one")
    before = asked()
    busy(api, "two"), busy(api, "three")

    assert asked() == before


def test_a_name_is_not_given_to_another_tenants_user_or_to_a_former_account(api, admin):
    owner = busy(api, "former")
    agenthost.run("hoarder", "hi", user=owner.user_id, tenant="other")
    assert words(admin.get(path_of("users"))).count("former") == 1
    assert "former" not in words(operator("theirs", "viewer", "other").get(path_of("search", s="form")))

    holds.place(owner, **BY)
    User.objects.filter(pk=owner.user_id).delete()
    customer("successor", pk=owner.user_id)

    assert "successor" not in words(admin.get(path_of("users"))) + words(
        admin.get(path_of("search", s="succ"))
    )
