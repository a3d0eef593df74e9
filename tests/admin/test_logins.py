from copy import deepcopy
from datetime import timedelta

import httpx
import pytest
from axes.models import AccessAttempt
from django.db.models import F
from django.utils import timezone

from tests.support.admin import PASSWORD, account, audited, grant_of, log_in, path_of, visitor, words
from tests.support.forms import open_form


def test_each_login_is_audited_once(admin):
    admin.get("/admin/")
    admin.post("/admin/logout/")
    assert admin.get("/admin/").status_code == 302
    log_in(admin, "root", follow=True)
    assert [entry.actor for entry in audited("login")] == ["operator:root"] * 2


def test_a_login_leads_back_to_the_page_that_asked_for_it_but_never_to_another_site():
    grant_of("sam", "viewer")
    for wanted, reached in (("/admin/users/", "/admin/users/"), ("https://example.com/", "/admin/")):
        reply = visitor().post("/admin/login/", {"username": "sam", "password": PASSWORD, "next": wanted})
        assert reply["location"] == reached


def test_staff_without_a_role_are_told_so():
    account("sam")
    assert "This account has no role here" in words(log_in(visitor(), "sam"))


def test_five_failures_lock_one_account_from_one_address_for_a_while(settings):
    settings.AGENTHOST_MODE = "hosted"
    grant_of("sam", "viewer")
    grant_of("ann", "viewer")
    assert [log_in(visitor(), "sam", "wrong").status_code for _ in range(5)] == [200] * 4 + [429]
    assert "Too many failed logins" in words(log_in(visitor(), "sam"), 429)
    assert log_in(visitor(), "sam", headers={"x-forwarded-for": "192.0.2.9"}).status_code == 429
    assert log_in(visitor(), "ann").status_code == 302
    assert log_in(visitor(), "sam", REMOTE_ADDR="192.0.2.1").status_code == 302
    AccessAttempt.objects.update(attempt_time=F("attempt_time") - timedelta(minutes=16))
    assert log_in(visitor(), "sam").status_code == 302


@pytest.mark.parametrize("name", ["sam", "nobody"])
def test_a_lock_says_how_long_it_still_lasts(name, monkeypatch):
    def said_after(minutes):
        monkeypatch.setattr("axes.attempts.now", lambda: began + timedelta(minutes=minutes))
        reply = log_in(visitor(), name)
        return words(reply, 429).partition("is locked for ")[2].partition(" from")[0], reply["retry-after"]

    grant_of("sam", "viewer")
    for browser in "aaabb":
        log_in(visitor(), name, "wrong", headers={"user-agent": browser})
    AccessAttempt.objects.update(attempt_time=(began := timezone.now()))
    assert [said_after(0), said_after(14.5)] == [("15 minutes", "900"), ("1 minute", "60")]
    # It ends when the first browser's failures are forgotten.
    AccessAttempt.objects.filter(user_agent="a").update(attempt_time=began - timedelta(minutes=5))
    assert said_after(0) == ("10 minutes", "600")


def test_a_login_that_is_sent_twice_ends_where_it_was_going():
    grant_of("sam", "viewer")
    send = open_form(visitor(enforce_csrf_checks=True), "/admin/login/?next=/admin/users/")
    for _ in range(2):
        page = send(username="sam", password=PASSWORD)
        assert (page.redirect_chain[-1][0], "expired" in words(page)) == ("/admin/users/", False)
    assert len(audited("login")) == 1

    other = send(username="ann", password=PASSWORD)
    assert "expired" in words(other, 403) and 'value="ann"' in other.text


def test_behind_a_trusted_proxy_the_lock_follows_the_client(live, settings):
    settings.AGENTHOST_MODE = "hosted"
    grant_of("sam", "viewer")

    def attempt(password, forwarded):
        with httpx.Client(base_url=live.url, headers={"x-forwarded-for": forwarded}, trust_env=False) as http:
            token = http.get("/admin/login/").cookies["csrftoken"]
            form = {"username": "sam", "password": password, "csrfmiddlewaretoken": token}
            return http.post("/admin/login/", data=form).status_code

    # The proxy appends the address that it saw to whatever the client sent.
    assert [attempt("wrong", f"198.51.100.{n}, 192.0.2.1") for n in range(5)][-1] == 429
    assert attempt(PASSWORD, "192.0.2.1") == 429
    assert attempt(PASSWORD, "192.0.2.2") == 302


def test_many_failed_logins_make_one_audit_entry_that_names_nobody():
    for number in range(8):
        log_in(visitor(), f"typo-{number}", "wrong")
    assert [entry.details for entry in audited("identity.refused")] == [{"code": "admin_login", "count": 1}]


def test_an_action_needs_the_csrf_token(ours):
    client = visitor(enforce_csrf_checks=True)
    client.force_login(account("boss", is_superuser=True), "django.contrib.auth.backends.ModelBackend")
    assert client.get(path_of("user_hold", ours.ids)).status_code == 200
    assert client.post(path_of("user_hold", ours.ids), {"reason": "Forged."}).status_code == 403
    assert audited("hold.place") == []


def test_an_operator_changes_their_own_password(admin):
    def change(new, old=PASSWORD):
        return admin.post(
            "/admin/password/", {"old_password": old, "new_password1": new, "new_password2": new}
        )

    assert "too short" in words(change("short"))
    assert "old password was entered incorrectly" in words(change("another long password", "wrong"))
    assert change("another long password").status_code == 302
    assert admin.get("/admin/").status_code == 200
    assert log_in(visitor(), "root", "another long password").status_code == 302


def test_a_double_click_changes_a_password_once_and_only_that_browser_stays_logged_in(admin):
    other, copy, new = visitor(), visitor(), "another long password"
    log_in(other, "root")
    send, copy.cookies = open_form(admin, "/admin/password/"), deepcopy(admin.cookies)
    typed = {"old_password": PASSWORD, "new_password1": new, "new_password2": new}

    send(follow=False, **typed)
    admin.cookies = deepcopy(copy.cookies)  # The browser drops the first answer.
    assert words(send(**typed)).count("Your password is changed.") == 1

    assert [client.get("/admin/").status_code for client in (admin, other, copy)] == [200, 302, 302]
    assert [entry.actor for entry in audited("operator.password")] == ["operator:root"]


@pytest.mark.e2e
@pytest.mark.postgresql_only
def test_the_deploy_check_is_clean_in_hosted_mode(deployment):
    hosted = {"AGENTHOST_MODE": "hosted", "AGENTHOST_SECRET_KEY": "0123456789abcdef" * 4}
    done = deployment.run("check", "--deploy", "--fail-level", "WARNING", **hosted)
    assert done.returncode == 0, done.stderr
