"""Who gets which page, and what is on it."""

import pytest
from django.urls import resolve

from agenthost.admin.site import site
from agenthost.governance import erasure
from agenthost.models import Grant
from sessions_app.models import Tenant
from tests.support.admin import (
    IDS,
    PATHS,
    SECRET,
    account,
    audited,
    every_page,
    grant_of,
    log_in,
    operator,
    path_of,
    visitor,
    words,
)
from tests.support.database import everything_stored

pytestmark = pytest.mark.postgresql_only  # With row-level security. tests/quick has the roles on SQLite.

# Each column is a role, and the tenant that it is for. The pages are those of "ours".
OPERATORS = [
    ("administrator", "theirs"),
    ("viewer", "ours"),
    ("auditor", "ours"),
    ("administrator", "ours"),
    ("viewer", None),
    ("auditor", None),
    ("administrator", None),
    ("reviewer", None),  # This approval needs none. test_inbox.py has those that do.
]
ANSWERS = """
    index            200 200 200 200 200 200 200 302
    search           200 200 200 200 200 200 200 403
    password_change  200 200 200 200 200 200 200 200
    tenants          200 200 200 200 200 200 200 403
    tenant_create    403 403 403 403 403 403 200 403
    agent_rename     403 403 403 403 403 403 200 403
    tenant           404 200 200 200 200 200 200 403
    tenant_policy    404 403 403 200 403 403 200 403
    tenant_erase     404 403 403 403 403 403 200 403
    keys             200 200 200 200 200 200 200 403
    key_create       404 403 403 200 403 403 200 403
    key_revoke       404 403 403 200 403 403 200 403
    users            200 200 200 200 200 200 200 403
    user             404 200 200 200 200 200 200 403
    user_actions     404 200 200 200 200 200 200 403
    user_memory      404 403 200 200 403 200 200 403
    user_export      404 403 403 200 403 403 200 403
    user_hold        404 403 403 200 403 403 200 403
    user_release     404 403 403 200 403 403 200 403
    user_suspend     404 403 403 200 403 403 200 403
    user_unsuspend   404 403 403 200 403 403 200 403
    user_erase       404 403 403 200 403 403 200 403
    user_files       404 200 200 200 200 200 200 403
    user_file        404 403 200 200 403 200 200 403
    user_file_content 404 403 302 302 403 302 302 403
    sessions         200 200 200 200 200 200 200 403
    session          404 200 200 200 200 200 200 403
    turn             404 200 200 200 200 200 200 403
    session_reveal   404 403 200 200 403 200 200 403
    session_erase    404 403 403 200 403 403 200 403
    unfinished       200 200 200 200 200 200 200 403
    actions          200 200 200 200 200 200 200 403
    approvals        200 200 200 200 200 200 200 200
    approval         404 200 200 200 200 200 200 404
    failures         200 200 200 200 200 200 200 403
    feedback         200 200 200 200 200 200 200 403
    tool_failures    200 200 200 200 200 200 200 403
    usage            200 200 200 200 200 200 200 403
    prices           200 200 200 200 200 200 200 403
    price_set        200 403 403 200 403 403 200 403
    price_remove     404 403 403 200 403 403 200 403
    webhooks         200 200 200 200 200 200 200 403
    webhook_add      404 403 403 200 403 403 200 403
    webhook_remove   404 403 403 200 403 403 200 403
    deliveries       200 200 200 200 200 200 200 403
    delivery_resend  404 403 403 200 403 403 200 403
    audit            200 200 200 200 200 200 200 403
    audit_verify     403 403 403 403 403 200 200 403
    audit_export     403 403 403 403 403 200 200 403
    erasures         200 200 200 200 200 200 200 403
    receipt          404 200 200 200 200 200 200 403
    receipt_unsuspend 404 403 403 200 403 403 200 403
    pruning          403 403 403 403 200 200 200 403
    pruned           200 200 200 200 200 200 200 403
    pruning_run      403 403 403 403 403 403 200 403
    operators        403 403 403 403 403 403 200 403
    role_grant       403 403 403 403 403 403 200 403
    role_revoke      403 403 403 403 403 403 200 403
    account_reset_password 403 403 403 403 403 403 200 403
    account_unlock   403 403 403 403 403 403 200 403
    account_delete   403 403 403 403 403 403 200 403
"""
TABLE = {name: list(map(int, answers)) for name, *answers in map(str.split, ANSWERS.strip().splitlines())}
# Enough for any form to be valid, so that only the role can stop it.
FILLED = {
    "reason": "Why not.",
    "confirmation": "erase",
    "name": "new",
    "format": "csv",
    "url": "http://127.0.0.1/hook",
    "account": "new",
    "role": "administrator",
    "tenants": "*",
    "suspended": "on",
}


def test_the_table_has_every_route():
    assert {*TABLE, "login", "logout"} == set(PATHS)
    routes = {route.name for url in site.get_urls() for route in getattr(url, "url_patterns", [url])}
    assert {resolve(path_of(name, dict.fromkeys(IDS, 1))).url_name for name in PATHS} == routes


def test_each_role_gets_the_answers_in_the_table_and_a_refused_post_changes_nothing(ours):
    clients = [operator(f"operator-{column}", *granted) for column, granted in enumerate(OPERATORS)]
    before = everything_stored()
    answers = {
        name: [client.get(path_of(name, ours.ids)).status_code for client in clients] for name in TABLE
    }
    assert answers == TABLE
    for name, statuses in TABLE.items():
        for client, status in zip(clients, statuses, strict=True):
            if status != 200:
                assert client.post(path_of(name, ours.ids), FILLED).status_code == status, name
    assert everything_stored() == before


@pytest.mark.parametrize("who", ["nobody", "no role", "not staff", "inactive"])
def test_without_a_role_every_page_asks_for_a_login(who):
    client = visitor() if who == "nobody" else operator("sam", "administrator")
    if who == "no role":
        Grant.objects.all().delete()
    elif who != "nobody":
        type(account("sam")).objects.update(is_staff=who != "not staff", is_active=who != "inactive")
    ids = dict.fromkeys(IDS, 1)
    for name in TABLE:
        for reply in (client.get(path_of(name, ids)), client.post(path_of(name, ids), FILLED)):
            assert (reply.status_code, reply["location"].partition("?")[0]) == (302, "/admin/login/"), name


@pytest.mark.timeout(900)  # It renders every page six times.
def test_no_page_tells_of_another_tenant(ours, theirs, admin):
    def mentions(client):
        pages = every_page(client, ours) | every_page(client, theirs)
        # The search box repeats what was typed, and is outside the main part.
        return {path for path, page in pages.items() if "theirs" in words(page, page.status_code)}

    lists = {path_of(name) for name in ("index", "tenants", "users", "sessions", "approvals", "failures")}
    lists |= {path_of("audit"), path_of("erasures"), path_of("audit", subject=theirs.user_id)}
    lists |= {f"{how} {term}" for how in ("search", "suggest") for term in theirs.terms}
    assert lists <= mentions(admin)
    sam = operator("sam", "administrator", "ours")
    assert mentions(sam) == set()
    grant_of("sam", "viewer", "third")
    assert mentions(sam) == set()


def test_the_dashboard_counts_only_the_operators_tenants(ours, theirs, admin):
    own = "Turns 5 Failed turns 1 Turns with a failed tool 0 Rated down: 1 of 1 100% Tokens 440 Denials 1"
    page = words(operator("sam", "viewer", "ours").get("/admin/"))
    assert own in page
    assert "Waiting approvals 1 " in page
    assert "Storage" not in page
    assert "Pruning freed" not in page
    assert own in words(admin.get(path_of("index", tenant=ours.tenant_id)))
    page = words(admin.get("/admin/"))
    assert "Turns 10 Failed turns 2 " in page
    assert "Rated down: 2 of 2 100% Tokens 880 Denials 2" in page
    assert "Waiting approvals 2 Storage" in page


def test_a_role_in_one_tenant_does_not_raise_the_role_in_another(ours, theirs):
    sam = operator("sam", "administrator", "theirs")
    grant_of("sam", "viewer")
    assert sam.get(path_of("user_erase", theirs.ids)).status_code == 200
    assert sam.get(path_of("session_reveal", ours.ids)).status_code == 403
    assert sam.get(path_of("audit_export", tenant=theirs.tenant_id)).status_code == 200
    assert sam.get(path_of("audit_export", tenant=ours.tenant_id)).status_code == 403
    assert sam.post(path_of("key_revoke", theirs.ids | {"key_id": ours.key_id})).status_code == 404


def test_no_page_has_content_until_it_is_revealed(ours, admin):
    assert [path for path, page in every_page(admin, ours).items() if SECRET in page.text] == []


def test_a_viewer_sees_who_looked_but_not_the_reason(ours, admin):
    admin.post(path_of("session_reveal", ours.ids), {"reason": f"About {SECRET}"})
    assert f"About {SECRET}" in words(operator("ann", "auditor", "ours").get(path_of("user", ours.ids)))
    pages = every_page(operator("sam", "viewer", "ours"), ours)
    assert "operator:root Revealed content of ours-talk For auditors" in words(
        pages[path_of("user", ours.ids)]
    )
    assert [path for path, page in pages.items() if SECRET in page.text] == []


def test_a_granted_role_works_at_once_and_a_revoked_one_stops_at_once(ours, admin):
    made = admin.post(path_of("role_grant"), {"account": "sam", "role": "viewer", "tenants": "ours, default"})
    sam = visitor()
    assert log_in(sam, "sam", made.context["secret"]).status_code == 302
    assert sam.get(path_of("session_reveal", ours.ids)).status_code == 403
    admin.post(path_of("role_grant"), {"account": "sam", "role": "auditor", "tenants": "ours"})
    assert sam.get(path_of("session_reveal", ours.ids)).status_code == 200
    grant = Grant.objects.get(account__username="sam", tenant__name="ours")
    admin.post(path_of("role_revoke", {"grant_id": grant.id}))
    assert sam.get(path_of("session", ours.ids)).status_code == 404
    entries = [*audited("role.grant"), *audited("role.revoke")]
    assert [(entry.action, entry.tenant, entry.details["role"]) for entry in entries] == [
        ("role.grant", "default", "viewer"),
        ("role.grant", "ours", "viewer"),
        ("role.grant", "ours", "auditor"),
        ("role.revoke", "ours", "auditor"),
    ]
    assert {(entry.actor, entry.details["account"]) for entry in entries} == {("operator:root", "sam")}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"tenants": "nope"}, "no tenant called “nope”"),
        ({"account": "a b"}, "Enter a valid username"),
    ],
)
def test_a_bad_grant_names_its_cause_and_grants_nothing(admin, fields, cause):
    reply = admin.post(path_of("role_grant"), FILLED | fields)
    assert cause in words(reply, reply.status_code)
    assert Grant.objects.count() == 1


def test_erasing_a_tenant_takes_its_roles_and_does_not_widen_them(ours, admin):
    sam = operator("sam", "administrator", "ours")
    erased = admin.post(
        path_of("tenant_erase", ours.ids), {"reason": "Left.", "confirmation": "ours"}, follow=True
    )
    assert "Erasure of a tenant completed" in words(erased)
    assert sam.get("/admin/").status_code == 302


def test_a_tenant_that_takes_an_erased_ones_name_does_not_inherit_its_records(ours):
    erasure.erase_tenant(Tenant.objects.get(name="ours"), actor="test", reason="The old tenant's reason.")
    heir = operator("heir", "auditor", "ours")
    export = heir.post(path_of("audit_export", tenant=Tenant.objects.get(name="ours").id), {"format": "csv"})

    assert "old tenant" not in words(heir.get(path_of("audit"))) + export.getvalue().decode()
    assert heir.get(path_of("receipt", ours.ids)).status_code == 404
    assert "old tenant" in words(operator("root", "auditor").get(path_of("audit")))
