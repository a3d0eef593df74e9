"""Granting and revoking say what is so, and accounts can be seen, reset, unlocked and deleted."""

import re
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.contrib.auth import get_user_model
from django.core.management import CommandError
from django.db import connection

from agenthost import urls
from agenthost.governance import erasure, roles
from agenthost.governance.errors import Refused
from agenthost.models import Grant
from sessions_app import audit
from tests.governance.people import BY, command, tenant
from tests.support.admin import (
    PASSWORD,
    account,
    audited,
    grant_of,
    log_in,
    operator,
    path_of,
    visitor,
    words,
)
from tests.support.forms import open_form

OPERATORS = path_of("operators")


def grant(client, name, role, tenants):
    return open_form(client, path_of("role_grant"))(account=name, role=role, tenants=tenants)


def revoke_page(row):
    return path_of("role_revoke", {"grant_id": row.id})


def page_of(action, name):
    return path_of(f"account_{action}", {"account_id": account(name).id})


def secret(page):
    return re.search(r'id="secret">(.*?)<', page.text)[1]


def held(name):
    return sorted(map(str, Grant.objects.filter(account=account(name))))


def works(name, password=PASSWORD):
    return log_in(visitor(), name, password).status_code == 302


def lock(name):
    assert [log_in(visitor(), name, "wrong").status_code for _ in range(5)][-1] == 429


@pytest.mark.parametrize("wider", ["administrator", "auditor", "superuser"])
def test_a_role_below_one_that_would_still_apply_is_refused(admin, wider):
    account("sam", is_superuser=True) if wider == "superuser" else grant_of("sam", wider)
    before = held("sam")
    assert re.search(
        f"Nothing was granted. sam is (a )?{wider}", words(grant(admin, "sam", "viewer", "default"), 409)
    )
    with pytest.raises(CommandError, match=f"Nothing was granted. sam is (a )?{wider}"):
        command("roles", "grant", "sam", "viewer")
    assert (held("sam"), audited("role.grant")) == (before, [])


def test_granting_and_revoking_name_the_roles_that_still_apply(admin):
    narrow = grant_of("sam", "administrator", "acme")
    grant_of("sam", "auditor")
    said = "sam is now viewer for all tenants. sam is still administrator for acme."
    assert said in words(grant(admin, "sam", "viewer", "*"))
    assert "sam is still viewer for all tenants." in words(admin.get(revoke_page(narrow)))
    said = "sam is no longer administrator for acme. sam is still viewer for all tenants."
    assert said in words(open_form(admin, revoke_page(narrow))())
    assert "cannot log in" in command("roles", "revoke", "sam", "viewer", "--all-tenants")

    account("boss", is_superuser=True)
    assert "boss is still a superuser" in words(grant(admin, "boss", "reviewer", "acme"))
    assert "boss is still a superuser" in command("roles", "revoke", "boss", "reviewer", "--tenant", "acme")


def test_a_stale_page_does_not_revoke_another_role_than_it_names(admin):
    send = open_form(admin, revoke_page(grant_of("sam", "viewer")))
    grant(admin, "sam", "auditor", "*")
    assert "sam stops being auditor" in words(send(), 409)
    assert held("sam") == ["auditor for all tenants"]


def test_a_name_in_another_case_makes_no_second_account(admin):
    grant_of("sam", "auditor")
    assert "There is an account called sam" in words(grant(admin, "Sam", "viewer", "*"), 400)


def test_a_grant_is_for_named_tenants_or_for_all(admin):
    for tenants in (",", "*, default"):
        assert "either the names of tenants, or only *" in words(grant(admin, "sam", "viewer", tenants))


def test_an_administrator_cannot_revoke_lower_or_delete_themselves(admin):
    grant_of("ann", "administrator")
    own = revoke_page(Grant.objects.get(account=account("root")))
    for page in (own, page_of("delete", "root"), page_of("reset_password", "root")):
        assert page not in admin.get(OPERATORS).text
        assert "your own" in words(admin.post(page), 403)
    assert "cannot revoke or lower your own role" in words(grant(admin, "root", "viewer", "*"), 403)
    assert (held("root"), audited("role.grant")) == (["administrator for all tenants"], [])


@pytest.mark.parametrize(
    "arguments",
    [
        "roles revoke root administrator --all-tenants",
        "roles grant root viewer --all-tenants",
        "operators delete root",
    ],
)
def test_the_last_administrator_stays(admin, arguments):
    grant_of("sam", "administrator", "acme")
    account("retired", is_superuser=True, is_active=False)
    with pytest.raises(CommandError, match="root is the last administrator"):
        command(*arguments.split())
    assert admin.get(OPERATORS).status_code == 200
    account("boss", is_superuser=True)
    command(*arguments.split())
    assert admin.get(OPERATORS).status_code != 200


@pytest.mark.postgresql_only
def test_two_administrators_cannot_revoke_each_other_at_once(monkeypatch):
    rows = [grant_of(name, "administrator") for name in ("ann", "sam")]
    both, lock_chain = threading.Barrier(2), audit.lock_chain
    monkeypatch.setattr(audit, "lock_chain", lambda: (both.wait(60), lock_chain()))

    def revoke(row):
        try:
            roles.take_away(row, actor="test")
        except Refused as refusal:
            return refusal.code
        finally:
            connection.close()

    with ThreadPoolExecutor() as pool:
        assert set(pool.map(revoke, rows)) == {None, "last_administrator"}
    assert Grant.objects.count() == 1


def test_an_account_with_no_role_is_listed_and_can_be_deleted(admin):
    account("sam")
    assert "No role, so it cannot log in" in words(page := admin.get(OPERATORS))
    assert [page_of(action, "sam") in page.text for action in ("delete", "reset_password")] == [True, False]
    assert "No role," not in words(admin.get(path_of("operators", q="root")))
    assert command("operators", "list") == "root  administrator for all tenants\nsam  no role\n"

    send = open_form(admin, page_of("delete", "sam"))
    for _ in range(2):
        assert "The account sam is deleted." in words(send())
    assert [(one.actor, one.details) for one in audited("operator.delete")] == [
        ("operator:root", {"account": "sam"})
    ]
    assert not get_user_model().objects.filter(username="sam").exists()


def test_deleting_an_account_ends_its_roles_and_logins(admin):
    sam = operator("sam", "auditor")
    command("operators", "delete", "sam")
    command("roles", "grant", "sam", "viewer")
    assert (sam.get("/admin/").status_code, works("sam"), held("sam")) == (302, False, ["viewer for default"])


@pytest.mark.parametrize("loss", ["revoked", "tenant erased", "never logged in"])
def test_an_account_that_lost_its_roles_comes_back_without_its_password_and_logins(admin, loss):
    row, sam = grant_of("sam", "auditor", "acme"), visitor()
    if loss != "never logged in":
        log_in(sam, "sam")
    erasure.erase_tenant(tenant("acme"), **BY) if loss == "tenant erased" else admin.post(revoke_page(row))

    page = grant(admin, "sam", "viewer", "*")

    assert "its old password no longer works" in words(page)
    assert (sam.get("/admin/").status_code, works("sam"), works("sam", secret(page))) == (302, False, True)


def test_a_second_role_keeps_the_password(admin):
    grant_of("sam", "viewer")
    assert works("sam")
    assert command("roles", "grant", "sam", "reviewer") == ""
    assert works("sam")


@pytest.mark.parametrize("form", ["grant", "reset"])
def test_a_double_click_shows_the_one_password(admin, form):
    if form == "reset":
        grant_of("sam", "viewer")
    send = open_form(admin, path_of("role_grant") if form == "grant" else page_of("reset_password", "sam"))
    first, second = (secret(send(account="sam", role="viewer", tenants="*")) for _ in range(2))
    assert first == second and works("sam", second)


@pytest.mark.parametrize("way", ["admin", "command"])
def test_a_reset_ends_the_old_password_the_logins_and_the_lock(admin, way):
    sam = operator("sam", "viewer")
    lock("sam")
    if way == "admin":
        password = secret(open_form(admin, page_of("reset_password", "sam"))())
    else:
        password = command("operators", "reset-password", "sam").strip()
    assert (sam.get("/admin/").status_code, works("sam"), works("sam", password)) == (302, False, True)
    assert [entry.details for entry in audited("operator.reset")] == [{"account": "sam"}]


def test_a_stale_page_does_not_undo_a_newer_reset(admin):
    grant_of("sam", "viewer")
    send = open_form(admin, page_of("reset_password", "sam"))
    password = command("operators", "reset-password", "sam").strip()
    assert (send().status_code, works("sam", password)) == (409, True)


def test_a_locked_account_is_marked_and_can_be_unlocked(admin):
    for name in ("sam", "ann"):
        grant_of(name, "viewer")
        assert page_of("unlock", name) not in admin.get(OPERATORS).text
        lock(name)
    page = admin.get(OPERATORS)
    assert (
        re.search(r"sam locked for \d+ more minutes", words(page)) and page_of("unlock", "sam") in page.text
    )

    assert "sam is unlocked." in words(open_form(admin, page_of("unlock", "sam"))())
    assert (works("sam"), works("ann")) == (True, False)
    assert [command("operators", "unlock", name) for name in ("sam", "ann")] == [
        "sam is not locked.\n",
        "ann is unlocked.\n",
    ]
    assert [entry.details["account"] for entry in audited("operator.unlock")] == ["sam", "ann"]


@pytest.mark.parametrize("action", ["reset_password", "unlock", "delete"])
def test_only_a_superuser_acts_on_a_superuser(admin, action):
    for name in ("boss", "owner"):
        account(name, is_superuser=True)
    lock("boss")
    page, owner = page_of(action, "boss"), visitor()
    assert page not in admin.get(OPERATORS).text
    assert "Only a superuser" in words(admin.post(page), 403)
    log_in(owner, "owner")
    assert page in owner.get(OPERATORS).text
    assert open_form(owner, page)().status_code == 200


def test_a_mounting_projects_accounts_are_left_alone(admin, settings, monkeypatch):
    monkeypatch.setitem(sys.modules, "project_urls", type(sys)("project_urls"))
    sys.modules["project_urls"].urlpatterns = urls.urlpatterns
    settings.ROOT_URLCONF = "project_urls"
    account("a customer", is_staff=False, is_superuser=True)
    account("a clerk")
    sam = operator("sam", "viewer")

    page = admin.get(OPERATORS)
    assert [part for part in ("a customer", "a clerk", "/accounts/") if part in page.text] == []
    for action in ("reset_password", "unlock", "delete"):
        for name in ("a customer", "a clerk", "sam"):
            assert admin.post(page_of(action, name)).status_code == 404
        with pytest.raises(CommandError, match="this project's own"):
            command("operators", action.replace("_", "-"), "sam")
    command("roles", "revoke", "sam", "viewer", "--all-tenants")
    assert "sam is now auditor" in words(grant(admin, "sam", "auditor", "*"))
    assert (sam.get("/admin/").status_code, works("sam")) == (200, True)
