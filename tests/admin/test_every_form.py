"""Each form of the admin is sent twice, and then from an older page. A new form needs a row here."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import pytest

import agenthost
from agenthost.governance import erasure, holds, policy, prices, roles
from sessions_app.models import AuditEntry
from sessions_app.stores.usage import today
from tests.governance.people import BY, owner_of, tenant
from tests.support.admin import PASSWORD, PATHS, account, log_in, path_of, visitor, words
from tests.support.client import decide
from tests.support.database import new_key
from tests.support.forms import fields_of, open_form

WHY = {"reason": "Ticket 1"}
NEW_PASSWORD = "another long password"


def nothing(world):
    pass


@dataclass
class Form:
    # What it adds to the audit log, once.
    audits: str | None
    # The status and words that the stale page gets. Unless it `acts_again`, it adds nothing to the log.
    stale: tuple[int, str]
    typed: dict = field(default_factory=lambda: WHY)
    acts_again: bool = False
    # What has to be so for the form, and what somebody else does before the stale page is sent.
    before: Callable = nothing
    meanwhile: Callable = nothing


def person():
    return owner_of("user theirs", "theirs")


def suspend(world):
    policy.suspend_user(person(), True, **BY)


def suspend_and_erase(world):
    world.api.user("barred", key=world.key).say(model="theirs-agent")
    policy.suspend_user(owner := owner_of("barred", "theirs"), True, **BY)
    world.ids["erasure_id"] = erasure.erase_user(owner, **BY).id


def ask(world):
    world.ids["approval_id"] = decide(world.caller.say(**world.where))[0]["approval_request_id"]


def lock_out(world):
    for _ in range(5):
        log_in(visitor(), "theirs-colleague", "wrong")


def set_price(amount):
    def meanwhile(world):
        world.ids["price_id"] = prices.set_price(
            tenant("theirs"), "theirs-agent", amount, "9", today(), **BY
        ).id

    return meanwhile


CHANGED, GONE = (409, "has changed since you opened the page"), (404, "It does not exist")
REVEALED, ERASE = (200, "s3cret"), WHY | {"confirmation": "erase"}
# In an order in which each leaves what the later ones need.
FORMS = {
    "approval": Form("approval.denied", (200, "already denied"), WHY | {"decision": "deny"}, before=ask),
    "tenant_create": Form("tenant.create", (409, "already a tenant"), {"name": "new"}),
    "tenant_policy": Form(
        "policy.change",
        (409, "has set “Retention days” to 60"),
        {"retention_days": "30"},
        meanwhile=lambda _: policy.change(tenant("theirs"), {"retention_days": 60}, **BY),
    ),
    "key_create": Form("key.create", (200, "Copy it now"), {}, acts_again=True),
    "key_revoke": Form("key.revoke", (200, "is revoked"), {}),
    "price_set": Form(
        "price.set",
        CHANGED,
        {"tenant": "theirs", "agent": "theirs-agent", "input": "3", "output": "4"},
        meanwhile=set_price("5"),
    ),
    "price_remove": Form("price.remove", GONE, meanwhile=set_price("6")),
    "delivery_resend": Form("webhook.resend", CHANGED, {}),
    "webhook_remove": Form("webhook.remove", GONE, {}),
    "webhook_add": Form(
        "webhook.add", (200, "Copy it now"), {"url": "http://127.0.0.1/hook"}, acts_again=True
    ),
    "user_file": Form("reveal", REVEALED),
    "user_memory": Form("reveal", REVEALED, acts_again=True),
    "turn": Form("reveal", REVEALED, acts_again=True),
    "session_reveal": Form("reveal", REVEALED, acts_again=True),
    "user_export": Form("export", (200, ""), acts_again=True),
    "audit_export": Form("audit.export", (200, ""), {}, acts_again=True),
    "audit_verify": Form(None, (200, "The chain is sound"), {}),
    "pruning_run": Form("prune", (200, "Pruning"), {}, acts_again=True),
    "user_hold": Form("hold.place", (200, "already in place")),
    "user_release": Form(
        "hold.release", (200, "already been released"), meanwhile=lambda _: holds.place(person(), **BY)
    ),
    "user_suspend": Form("user.suspend", (200, "already")),
    "user_unsuspend": Form("user.unsuspend", CHANGED, meanwhile=suspend),
    "receipt_unsuspend": Form("user.unsuspend", (200, "was not suspended"), before=suspend_and_erase),
    "role_grant": Form("role.grant", CHANGED, {"account": "sam", "role": "viewer", "tenants": "theirs"}),
    "account_unlock": Form("operator.unlock", (200, "is not locked"), {}, before=lock_out),
    "account_reset_password": Form("operator.reset", CHANGED, {}),
    "role_revoke": Form(
        "role.revoke",
        GONE,
        {},
        meanwhile=lambda _: roles.grant(
            account("theirs-colleague"), "auditor", tenant("theirs"), actor="test"
        ),
    ),
    "account_delete": Form("operator.delete", GONE, {}),
    "password_change": Form(
        "operator.password",
        (200, "old password was entered incorrectly"),
        {"old_password": PASSWORD, "new_password1": NEW_PASSWORD, "new_password2": NEW_PASSWORD},
    ),
    "agent_rename": Form("agent.rename", CHANGED, WHY | {"old": "theirs-agent", "new": "helper"}),
    "session_erase": Form("erase.session", GONE, ERASE, before=lambda _: holds.release(person(), **BY)),
    "user_erase": Form("erase.user", GONE, ERASE),
    "tenant_erase": Form("erase.tenant", GONE, WHY | {"confirmation": "theirs"}),
}
DOWNLOADS = ("user_export", "audit_export")


def entries():
    """Reading an approval is audited each time that its page is shown."""
    return list(
        AuditEntry.objects.exclude(action="approval.read").order_by("id").values_list("action", flat=True)
    )


def outcome(page):
    """Where it ended, and the secret or the messages there."""
    assert page.status_code == 200, words(page, page.status_code)
    said = [str(message) for message in page.context["messages"]] if page.context else []
    return page.redirect_chain[-1][0], re.findall(r'id="secret">(.*?)<', page.text), said


@pytest.mark.sqlite_only
def test_the_table_has_every_form(theirs, admin):
    pages = {name: admin.get(path_of(name, theirs.ids)) for name in PATHS.keys() - {"login", "logout"}}
    assert {name for name, page in pages.items() if not page.streaming and fields_of(page)} <= FORMS.keys()
    # A form that these pages do not show still needs its ticket. test_forms.py has logging in and out.
    for template in Path(agenthost.__file__).parent.glob("templates/agenthost/admin/**/*.html"):
        forms = re.findall(r'<form[^>]*method="post".*?</form>', template.read_text(), re.DOTALL)
        assert all(re.search(r'\{\{ ticket }}|id="log(in|out)-form"', form) for form in forms), template


@pytest.mark.sqlite_only
def test_no_refusal_shows_a_pattern_an_internal_name_or_json(theirs, admin):
    names = ("tenant_create", "tenant_policy", "price_set", "webhook_add", "role_grant", "agent_rename")
    for name in (*names, "key_create", "audit_verify"):
        path = path_of(name, theirs.ids)
        fields = fields_of(admin.get(path)) | FORMS[name].typed
        for spoilt in fields.keys() - {
            "csrfmiddlewaretoken",
            "ticket",
            "reason",
            "label",
            *policy.FIELDS[1:],
        }:
            errors = admin.post(path, fields | {spoilt: "a/b c"}).context["form"].errors
            said = " ".join(text for texts in errors.values() for text in texts)
            assert said and not re.search(r"[\[{`]|[a-z]_[a-z]|'\w+'", said), (name, spoilt, said)


@pytest.mark.timeout(900)
def test_every_form_acts_once_and_undoes_nothing_from_a_stale_page(api, theirs, admin):
    theirs.api, theirs.key = api, new_key("theirs")
    for name, form in FORMS.items():
        form.before(theirs)
        path = path_of(name, theirs.ids)
        send, send_stale, earlier = open_form(admin, path), open_form(admin, path), len(entries())

        first = send(**form.typed)
        once = entries()
        assert form.audits is None or once[earlier:].count(form.audits) == 1, (name, once[earlier:])
        if name in DOWNLOADS:  # The browser has given up the first, so the second needs a file too.
            assert first.getvalue() and send(**form.typed).getvalue(), name
        else:
            assert outcome(send(**form.typed)) == (ended := outcome(first)), name
            assert admin.get(ended[0]).status_code == 200, name
            assert entries() == once, name

        form.meanwhile(theirs)
        since = entries()
        page, (status, said) = send_stale(**form.typed), form.stale
        assert page.status_code == status, (name, words(page, page.status_code))
        assert page.getvalue() if page.streaming else said in words(page, status), (name, words(page))
        assert (entries() != since) == form.acts_again, name
