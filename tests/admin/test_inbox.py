"""A reviewer's pages, and what the others say about each decision."""

import re
from datetime import timedelta
from types import SimpleNamespace

import pytest
from django.core.management import CommandError
from django.db.models import F

import agenthost
from agenthost.governance import erasure, policy, reviews
from agenthost.models import Grant
from agenthost.runtime import continuations
from sessions_app import clock
from sessions_app.models import Approval, Tenant
from tests.governance.people import BY, command, owner_of, tenant
from tests.support import agents
from tests.support.admin import MARKUP, audited, grant_of, log_in, operator, path_of, visitor, words
from tests.support.client import decide, items, ok
from tests.support.database import change, new_key, rows
from tests.support.reviews import continued

YES, NO = ({"decision": word, "reason": "Ticket 1"} for word in ("approve", "deny"))


@pytest.fixture
def payer(api):
    agents.payer("own")
    return agents.payer(default=True, reviewed=["pay"])


@pytest.fixture
def rita():
    return operator("rita", "reviewer", "default")


def ask(caller, text="47110815", **fields):
    response = caller.say(text, **fields)
    [row] = rows(Approval, public_id=items(response, "mcp_approval_request")[0]["id"])
    page, transcript = (
        path_of("approval", {"approval_id": row.public_id}),
        f"/admin/sessions/{row.session_id}/",
    )
    return SimpleNamespace(response=response, row=row, page=page, transcript=transcript)


def inbox(client, **query):
    return client.get(path_of("approvals", **query)).context["cl"].result_list


def test_a_reviewer_lands_on_the_inbox_reads_approves_and_sees_what_became_of_it(payer, alice):
    policy.change(tenant(), {"approval_seconds": 3600}, actor="test")
    asked, rita = ask(alice), visitor()
    landed = log_in(rita, "rita", command("roles", "grant", "rita", "reviewer").strip(), follow=True)
    assert set(re.findall(r'(?:href|action)="(/admin/[^"]*)', landed.text)) == {
        *map(path_of, ("index", "approvals", "logout", "password_change")),
        asked.page,
    }
    assert ("47110815" in words(landed), audited("approval.read")) == (False, [])

    page, expiry = words(rita.get(asked.page)), asked.row.created_at + timedelta(hours=1)
    assert "Asked by alice Tenant default Agent payer, version 1" in page
    assert f'Expires {expiry.day} {expiry:%b %Y, %H:%M} UTC Arguments {{ "amount": 47110815 }}' in page
    assert [entry.actor for entry in audited("approval.read")] == ["operator:rita"]
    assert "This field is required" in words(rita.post(asked.page, YES | {"reason": " "}))
    assert "Choose Approve or Deny" in words(rita.post(asked.page, {"reason": "Ticket 1"}))

    assert "You have approved it." in words(rita.post(asked.page, YES, follow=True))
    continued(alice, asked.row)
    page = words(rita.get(asked.page))
    assert ("Approved by reviewer operator:rita on" in page, "Deny" in page) == (True, False)
    assert ("The tool ran." in page, payer.paid, inbox(rita)) == (True, [47110815], [])


def test_only_reviewers_and_administrators_read_and_decide(payer, api, alice, rita, admin):
    reviewed, own = ask(alice), ask(alice, model="own")
    foreign = ask(api.user("eve", key=new_key("theirs")))
    missing = rita.get(path_of("approval", {"approval_id": "mcpr_0"}))
    for hidden in (own.page, foreign.page, path_of("approval", {"approval_id": "%00"})):
        for reply in (rita.get(hidden), rita.post(hidden, NO), rita.post(hidden, YES)):
            assert words(reply, 404) == words(missing, 404)
    assert (inbox(rita), inbox(rita, q="eve")) == ([reviewed.row], [])
    assert rita.get(path_of("approvals", tenant=foreign.row.tenant_id)).status_code == 404
    assert inbox(operator("ruth", "reviewer")) == [reviewed.row, foreign.row]

    for role in ("viewer", "auditor"):
        onlooker = operator(role, role)
        assert "47110815" not in words(onlooker.get(reviewed.page))
        assert [onlooker.post(reviewed.page, form).status_code for form in (YES, NO)] == [403, 403]
    assert "47110815" not in words(admin.get(own.page))
    assert admin.post(own.page, YES).status_code == 403
    assert (audited("approval.read"), rows(Approval, decided_at__isnull=False)) == ([], [])

    assert "You have denied it." in words(admin.post(own.page, NO, follow=True))
    assert "You have approved it." in words(admin.post(foreign.page, YES, follow=True))


def test_a_reviewer_can_have_a_rank_too_and_neither_role_widens_the_other(payer, api, alice, rita):
    eve = api.user("eve", key=new_key("theirs"))
    reviewed, own, foreign, foreign_own = (
        ask(who, model=name) for who in (alice, eve) for name in ("payer", "own")
    )
    grant_of("rita", "viewer", "theirs")
    assert inbox(rita) == [reviewed.row, foreign.row, foreign_own.row]
    assert inbox(rita, tenant=reviewed.row.tenant_id) == [reviewed.row]
    assert (rita.get(reviewed.transcript).status_code, rita.post(foreign.page, YES).status_code) == (404, 403)
    assert "alice" not in words(rita.get(path_of("users")))

    for role in ("viewer", "auditor", "reviewer"):
        command("roles", "grant", "rita", role)
    assert command("roles", "list").splitlines() == [
        "rita  reviewer for default",
        "rita  viewer for theirs",
        "rita  auditor for default",
    ]
    assert (own.row in inbox(rita), rita.post(own.page, NO).status_code) == (True, 403)
    assert "47110815" in words(rita.get(reviewed.page))
    command("roles", "revoke", "rita", "reviewer")
    assert (rita.post(reviewed.page, YES).status_code, rita.get(reviewed.transcript).status_code) == (
        403,
        200,
    )
    with pytest.raises(CommandError, match="rita is not viewer for default"):
        command("roles", "revoke", "rita", "viewer")
    assert Grant.objects.count() == 2


@pytest.mark.sqlite_only
def test_a_reviewer_who_comes_too_late_is_told_why(payer, alice, rita, admin):
    denied, withdrawn, expired = ask(alice), ask(alice), ask(alice)
    admin.post(denied.page, NO)
    alice.say(decide(withdrawn.response, False), after=withdrawn.response)
    Tenant.objects.update(approval_seconds=3600)
    change(Approval, {"created_at": F("created_at") - timedelta(hours=2)}, id=expired.row.id)
    for asked, why in (
        (denied, "This was already denied by operator:root."),
        (withdrawn, "This was already denied by the user."),
        (expired, "This approval has expired"),
    ):
        page = words(rita.post(asked.page, YES, follow=True))
        assert f"Your decision was not taken. {why}" in page
        assert "The tool did not run." in page
    assert payer.paid == []


@pytest.mark.sqlite_only
def test_the_page_says_that_an_approved_tool_waits_for_a_worker(payer, alice, rita, monkeypatch):
    monkeypatch.setattr(continuations, "_due", lambda *_: [])
    assert "It waits for a worker" in words(rita.post(ask(alice).page, YES, follow=True))


@pytest.mark.sqlite_only
def test_a_request_that_was_altered_in_the_database_can_only_be_denied(payer, alice, rita):
    asked, other = ask(alice), ask(alice, "1")
    change(Approval, {"item": other.row.item}, id=asked.row.id)
    page = words(rita.get(asked.page))
    assert ("altered in the database" in page, page.endswith("Back to the inbox Deny")) == (True, True)
    assert "was not taken" in words(rita.post(asked.page, YES, follow=True))
    assert "You have denied it." in words(rita.post(asked.page, NO, follow=True))


@pytest.mark.sqlite_only
def test_markup_stays_text_and_hidden_characters_are_shown(api, rita):
    @agenthost.agent("sly", reviewed=["pay"], default=True)
    async def sly(turn):
        yield agenthost.ApprovalRequest(
            "pay", {"to": f"{MARKUP}\u202e\u200b\ufe0f\U000e0041\x1b שלום", "sum": 5}
        )

    asked = ask(api.user(MARKUP))
    page = rita.get(asked.page)
    assert "<mark>\\u202e\\u200b\\ufe0f\\udb40\\udc41</mark>\\u001b שלום" in page.text
    assert "cannot be seen" in words(page)
    assert "<img" not in page.text + rita.get(path_of("approvals")).text
    assert "\\u202e\\u200b\\ufe0f\\udb40\\udc41\\u001b שלום" in command("approvals", "show", asked.row)


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    "text",
    ['{"sum": 1, "sum": 9}', '{"sum": 1e400}', '{"sum": 0.10000000000000000001}', "{", "[" * 9999],
    ids=range(5),
)
def test_arguments_that_parsing_would_change_are_shown_as_written(text):
    assert reviews.laid_out(text) == text


def test_the_transcript_and_the_log_say_who_decided_and_when(payer, alice, bob, rita, admin):
    reviewed, expired, erased = ask(alice), ask(alice), ask(bob)
    own, passed_over = ask(alice, model="own"), ask(alice, model="own")
    deleted = ask(alice, conversation="gone")
    change(Approval, {"created_at": F("created_at") - timedelta(days=400)}, id=expired.row.id)
    rita.post(reviewed.page, YES)
    alice.say(decide(own.response), after=own.response)
    alice.say("Never mind", after=passed_over.response)
    Tenant.objects.update(approval_seconds=3600)
    rita.post(expired.page, YES)
    alice.say("Hello?", after=expired.response)
    ok(alice.http.delete("/conversations/gone"))
    erasure.erase_user(owner_of("bob"), **BY)
    continued(alice, reviewed.row)
    later = clock.now() + timedelta(days=40)
    change(Approval, {"decided_at": later})

    for asked, status, who in (
        (reviewed, "approved", "reviewer operator:rita"),
        (own, "approved", "the user"),
        (passed_over, "denied", "a new message"),
        (expired, "expired", "expiry"),
    ):
        page, said = words(admin.get(asked.transcript)), f"by {who} on {later.day} {later:%b %Y, %H:%M} UTC"
        assert f"Approval request pay {status} {said}" in page
        assert f"Decision {status} {said} , for pay in turn 1" in page

    log = words(admin.get(path_of("audit")))
    for asked, did, who in (
        (reviewed, "Approved a tool", "reviewer operator:rita"),
        (own, "Approved a tool", "the user"),
        (passed_over, "Closed an approval", "a new message"),
        (expired, "Closed an expired approval", "expiry"),
        (deleted, "Abandoned a pause", "a deletion"),
        (erased, "Abandoned a pause", "an erasure"),
    ):
        assert f"{did} tool pay decided by {who} approval {asked.row} turn id {asked.row.turn_id}" in log
