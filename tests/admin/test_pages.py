"""What the pages say, and what their forms do."""

import io
import json
import zipfile

import agenthost
from agenthost.admin import paging
from sessions_app.models import AuditEntry, EndUser, Session, Tenant
from tests.support.admin import IDS, MARKUP, PATHS, SECRET, audited, every_page, path_of, words
from tests.support.agents import recall
from tests.support.database import rows


def test_markup_stays_text_in_every_page(ours, admin):
    posted = {
        name: admin.post(path_of(name, ours.ids), {"reason": MARKUP}, follow=True)
        for name in ("session_reveal", "user_memory", "user_hold")
    }
    posted["refused"] = admin.post(
        path_of("user_erase", ours.ids), {"reason": MARKUP, "confirmation": "erase"}
    )
    posted["grant"] = admin.post(
        path_of("role_grant"), {"account": MARKUP, "tenants": MARKUP, "role": MARKUP}
    )
    shown = every_page(admin, ours) | posted
    assert [path for path, page in shown.items() if "<img" in page.text or "\"'>" in page.text] == []
    transcript = words(shown[path_of("session", ours.ids)])
    for part in (
        "u-user",
        "message",
        "orders",
        "thought",
        "look",
        "result",
        "reply",
        "pay",
        "refusal",
        "step",
    ):
        assert f"{part} {MARKUP}" in transcript
    assert f"traceback {MARKUP}" in transcript
    assert f"value {MARKUP}" in words(shown["user_memory"])


def test_a_persons_page_says_what_is_held_who_looked_and_what_agents_did(ours, admin):
    admin.post(path_of("user_memory", ours.ids), {"reason": "Ticket 1"})
    admin.post(path_of("user_export", ours.ids), {"reason": "Ticket 2"})
    page = words(admin.get(path_of("user", ours.ids)))
    assert "2 Sessions 4 Turns 18 Items 3 Approvals 3 Actions 4 Checkpoints 1 Memories" in page
    assert "operator:root Revealed content of their memory Ticket 1" in page
    assert "operator:root Exported a person Ticket 2" in page
    for action in ("Approval request ours-agent pending", "Approval request ours-agent denied"):
        assert f"pay {MARKUP} {action}" in page
    assert f"look {MARKUP} ours-agent completed" in page


def test_search_leads_from_each_kind_of_id_to_its_page(ours, admin):
    def target(term):
        return admin.get(path_of("search", s=term))["location"].partition("?")[0]

    assert target(f" user {MARKUP}\n") == path_of("user", ours.ids)
    assert target("ours") == path_of("tenant", ours.ids)
    assert target("ours-talk") == target(ours.first["id"]) == path_of("session", ours.ids)
    assert words(admin.get(path_of("search", s=f"call {MARKUP}"))).count("Call · ours") == 4
    assert f"user {MARKUP} End user · ours" in words(admin.get(path_of("search", s="us")))
    for term in (SECRET, "%", "\0", "x" * 5000):
        assert "Nothing has this id" in words(admin.get(path_of("search", s=term)))


def test_empty_pages_say_what_to_do_next(admin):
    for name in ("index", "users", "sessions"):
        assert "agenthost demo" in words(admin.get(path_of(name)))
    for name in ("approvals", "failures", "erasures", "pruning", "search"):
        assert "ah-empty" in admin.get(path_of(name)).text
    assert "No keys" in words(admin.get(path_of("tenant", {"tenant_id": Tenant.objects.get().id})))
    assert "default active No limit 0 0 0" in words(admin.get(path_of("tenants")))


def test_a_mangled_address_is_never_a_server_error(ours, admin):
    read = {
        "index": ("tenant", "days"),
        "users": ("p", "state", "q", "o"),
        "sessions": ("user",),
        "session": ("page", "turn"),
        "audit": ("subject", "action"),
    }
    for value in ("", "0", "-1", "²", "\0", "9" * 16, "9" * 40):
        for path in (path_of(name, ours.ids, **{key: value}) for name in read for key in read[name]):
            assert admin.get(path).status_code in (200, 404), path


def test_an_id_too_large_for_the_database_is_not_found(admin):
    for name, path in PATHS.items():
        if "{" in path:
            assert admin.get(path_of(name, dict.fromkeys(IDS, 10**30))).status_code == 404


def test_paging_lists_every_row_once(api, admin):
    recall()
    names = [f"person-{number}" for number in range(paging.PAGE_SIZE + 1)]
    for name in names:
        api.user(name).say()
    first, second = (admin.get(path_of("users", p=page)).context["cl"] for page in (1, 2))
    assert [user.user_id for user in first.result_list + second.result_list] == names[::-1]
    assert [(page.has_previous(), page.has_next()) for page in (first.page, second.page)] == [
        (False, True),
        (True, False),
    ]


def test_the_charts_hold_each_days_totals(ours, admin):
    charts = {chart.title: json.loads(chart.data) for chart in admin.get("/admin/?days=7").context["charts"]}
    assert [series["data"] for series in charts["Turns"]["datasets"]] == [[0] * 6 + [4], [0] * 6 + [1]]
    assert [series["data"][-1] for series in charts["Tokens"]["datasets"]] == [400, 40]
    assert charts["Denied approvals"]["datasets"][0]["data"][-1] == 1


def test_a_key_made_in_a_new_tenant_works_until_it_is_revoked(api, admin):
    recall()
    assert "Use up to 128 letters" in words(admin.post(path_of("tenant_create"), {"name": "no good"}))
    admin.post(path_of("tenant_create"), {"name": "acme"})
    tenant = Tenant.objects.get(name="acme")
    made = admin.post(path_of("key_create", {"tenant_id": tenant.id}), {"label": "web"})
    assert "no-store" in made["cache-control"]
    caller = api.user("alice", key=made.context["secret"])
    caller.say()
    assert [user.tenant_id for user in rows(EndUser)] == [tenant.id]
    admin.post(path_of("key_revoke", {"tenant_id": tenant.id, "key_id": tenant.keys.get().id}))
    assert caller.refusal() == (401, "invalid_api_key")


def test_a_saved_policy_applies_and_is_audited(ours, admin):
    path = path_of("tenant_policy", ours.ids)
    assert "greater than or equal to 1" in words(admin.post(path, {"retention_days": "0"}))
    assert "name has up to 64 letters" in words(admin.post(path, {"suspended_agents": "a/b"}), 400)
    suspension = {"suspended_agents": "ours-agent, other", "not_deployed": "on", "reason": "Abuse."}
    admin.post(path, {"retention_days": "30", **suspension})
    assert ours.caller.refusal(**ours.where)[0] == 403
    assert 'value="other, ours-agent"' in admin.get(path).text
    assert "retention days none → 30" in words(admin.get(path_of("audit", action="policy.change")))
    admin.post(path, {})
    assert ours.caller.say(**ours.where)["status"] == "completed"


def test_a_suspended_person_is_refused_until_it_is_lifted(ours, admin):
    admin.post(path_of("user_suspend", ours.ids), {"reason": "Abuse."})
    assert ours.caller.refusal(**ours.where)[0] == 403
    assert MARKUP in words(admin.get(path_of("users", state="suspended")))
    assert MARKUP not in words(admin.get(path_of("users", state="held")))
    admin.post(path_of("user_unsuspend", ours.ids), {"reason": "Settled."})
    assert ours.caller.say(**ours.where)["status"] == "completed"


def test_erasing_a_session_needs_its_confirmation_and_gives_a_receipt(ours, admin):
    path = path_of("session_erase", ours.ids)
    assert "Nothing was erased" in words(admin.post(path, {"reason": "Asked.", "confirmation": "yes"}))
    assert len(rows(Session)) == 2
    receipt = words(admin.post(path, {"reason": "Asked.", "confirmation": "erase"}, follow=True))
    assert "Erasure of a session completed" in receipt
    assert "Turn rows deleted 4" in receipt
    assert [session.id != ours.session_id for session in rows(Session)] == [True]


def test_an_export_is_a_zip_of_the_persons_content(ours, admin):
    reply = admin.post(path_of("user_export", ours.ids), {"reason": "Asked."})
    archive = zipfile.ZipFile(io.BytesIO(reply.getvalue()))
    assert any(f"{SECRET} message".encode() in archive.read(name) for name in archive.namelist())


def test_a_tenants_audit_export_has_only_its_entries(ours, theirs, admin):
    reply = admin.post(path_of("audit_export", tenant=ours.tenant_id), {"format": "jsonl"})
    assert {json.loads(line)["tenant"] for line in reply.getvalue().splitlines()} == {"ours"}


def test_verify_names_an_altered_entry(ours, admin):
    assert "The chain is sound" in words(admin.post(path_of("audit_verify")))
    assert "A head is a number" in words(admin.post(path_of("audit_verify"), {"head": "x"}), 400)
    altered = audited("erase.user")[0].id
    AuditEntry._base_manager.filter(id=altered).update(actor="someone else")
    assert f"Entry {altered} was altered." in words(admin.post(path_of("audit_verify")))


def test_memory_that_is_not_valid_unicode_can_still_be_read(alice, admin):
    @agenthost.agent("keeper", default=True)
    async def keeper(turn):
        await turn.memory.put("half \ud83d", {"nul": "\0", "half": "\ud83d"})
        yield "Kept."

    assert alice.say()["status"] == "completed"
    path = path_of("user_memory", {"user_id": rows(EndUser)[0].id})
    reply = admin.post(path, {"reason": "Checking."}, follow=True)
    assert r'half \ud83d {"nul": "\u0000", "half": "\ud83d"}' in words(reply)
