"""Double clicks, reloads and expired pages. test_every_form.py goes through each form."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import httpx
import pytest
from django.db import connections
from django.db.models import F
from playwright.sync_api import expect

from agenthost.admin import submissions as sending
from agenthost.governance import pruning, submissions
from agenthost.models import Submission
from sessions_app.models import ApiKey, Tenant
from sessions_app.stores import keys
from tests.support.admin import PASSWORD, account, grant_of, operator, path_of, visitor, words
from tests.support.browser import browser_page
from tests.support.database import everything_stored
from tests.support.forms import fields_of, open_form


@pytest.fixture
def new_key():
    return path_of("key_create", {"tenant_id": Tenant.objects.get().id})


@pytest.fixture
def strict():
    """An administrator whose CSRF tokens are checked."""
    grant_of("root", "administrator")
    client = visitor(enforce_csrf_checks=True)
    open_form(client, "/admin/login/")(username="root", password=PASSWORD, follow=False)
    return client


def secret_on(page):
    return re.search(r'id="secret">(.*?)<', page.text)[1]


def test_a_new_key_outlasts_a_reload_but_is_not_stored_in_the_clear_or_for_long(admin, new_key):
    send = open_form(admin, new_key)
    page = send(label="web")
    address, key = page.redirect_chain[-1][0], secret_on(page)

    assert secret_on(admin.get(address)) == secret_on(send(label="web")) == key
    assert key.encode() not in everything_stored()
    assert "No longer shown" in words(operator("other", "administrator").get(address), 410)
    Submission.objects.update(at=F("at") - timedelta(minutes=submissions.OUTCOME_MINUTES + 1))
    assert "Nothing was done again" in words(admin.get(address), 410)
    submissions.forget_old()
    assert bytes(Submission.objects.get().outcome) == b""
    assert "Nothing was done again" in words(send(label="web"), 410)
    assert ApiKey.objects.count() == 1


@pytest.mark.parametrize("patient", [True, False])
def test_a_click_while_the_first_is_at_work_gets_the_same_key(admin, new_key, monkeypatch, patient):
    started, noticed, create, outcome_of = (
        *(threading.Event() for _ in "ab"),
        keys.create,
        submissions.outcome_of,
    )
    fields = fields_of(admin.get(new_key))

    def slow(*args, **options):
        started.set()
        assert noticed.wait(60)
        return create(*args, **options)

    def click():
        client = visitor()
        client.cookies.update(admin.cookies)
        try:
            return client.post(new_key, fields, follow=True)
        finally:
            connections.close_all()

    monkeypatch.setattr(keys, "create", slow)
    monkeypatch.setattr(sending, "WAIT_SECONDS", 60 if patient else 0)
    if patient:
        monkeypatch.setattr(submissions, "outcome_of", lambda secret: (outcome_of(secret), noticed.set())[0])
    with ThreadPoolExecutor() as pool:
        first = pool.submit(click)
        assert started.wait(60)
        second = pool.submit(click).result()
        noticed.set()
    if not patient:
        assert "being carried out" in words(second)
        second = admin.get(second.redirect_chain[-1][0])

    assert secret_on(first.result()) == secret_on(second)
    assert ApiKey.objects.count() == 1


def test_a_refused_form_can_be_mended_and_a_new_page_acts_again(admin, new_key):
    send = open_form(admin, new_key)
    for _ in range(2):
        assert fields_of(send(label="web", expires_in_days="0"))["label"] == "web"
    assert secret_on(send(label="web")) != secret_on(open_form(admin, new_key)(label="web"))


def test_an_expired_form_says_so_and_keeps_what_was_typed(strict, new_key):
    send = open_form(strict, new_key)
    open_form(strict, "/admin/login/")(username="root", password=PASSWORD, follow=False)  # In another tab.

    page = send(label="web", operator="on")

    assert "This page had expired, so nothing was done" in words(page, 403)
    assert not ApiKey.objects.exists()
    assert secret_on(strict.post(new_key, fields_of(page), follow=True))
    assert list(ApiKey.objects.values_list("label", "operator")) == [("web", True)]


def log_in_on(login):
    assert "Your login has expired" in words(login)
    filled = fields_of(login) | {"username": "root", "password": PASSWORD}
    return login.client.post("/admin/login/", filled, follow=True)


def test_a_form_outlasts_the_login(strict, new_key):
    send = open_form(strict, new_key)
    del strict.cookies["sessionid"]

    login = send(label="typed label")
    assert b"typed label" not in everything_stored()
    page = log_in_on(login)

    assert "Your login had expired, so nothing was done" in words(page)
    assert not ApiKey.objects.exists()
    assert secret_on(strict.post(address := page.redirect_chain[-1][0], fields_of(page), follow=True))
    assert ApiKey.objects.get().label == "typed label"
    assert "nothing was done" not in words(strict.get(address))  # The browser's Back.


def test_a_late_login_leads_to_the_empty_form(strict, new_key):
    send = open_form(strict, new_key)
    del strict.cookies["sessionid"]
    login = send(label="web")
    Submission.objects.update(at=F("at") - timedelta(minutes=submissions.OUTCOME_MINUTES + 1))

    page = log_in_on(login)

    assert "Your login had expired, so nothing was done" in words(page)
    assert fields_of(page)["label"] == ""


def test_a_form_that_was_carried_out_is_not_called_unsent_after_a_login(strict, new_key):
    send = open_form(strict, new_key)
    key = secret_on(send())
    del strict.cookies["sessionid"]
    assert secret_on(log_in_on(send())) == key


def test_a_form_acts_once_while_the_secret_is_rotated(admin, new_key, settings):
    send = open_form(admin, new_key)
    key = secret_on(send())
    settings.SECRET_KEY_FALLBACKS, settings.SECRET_KEY = [settings.SECRET_KEY], "another secret " * 4
    assert (secret_on(send()), ApiKey.objects.count()) == (key, 1)


@pytest.mark.sqlite_only
def test_what_is_refused_before_it_reaches_the_admin_is_not_told_in_json(api, settings):
    settings.AGENTHOST_MAX_FORM_BYTES = 100
    with httpx.Client(base_url=api.url, headers={"accept": "text/html"}, trust_env=False, timeout=60) as http:
        large = http.post("/admin/login/", data={"username": "x" * 100})
        forwarded = http.get("/admin/", headers={"via": "a proxy"})
    assert (large.status_code, forwarded.status_code) == (413, 403)
    assert large.text.startswith("Nothing was done. The body is larger")
    assert forwarded.text.startswith("Nothing was done. Local mode")


def test_values_that_came_from_no_page_of_the_operators_are_not_offered(strict, new_key):
    theirs = fields_of(operator("other", "administrator").get(new_key))
    own_token = {"csrfmiddlewaretoken": fields_of(strict.get(new_key))["csrfmiddlewaretoken"]}
    for fields in ({}, theirs, theirs | own_token, {"ticket": "made up"} | own_token):
        page = strict.post(new_key, fields | {"label": "planted"})
        assert "had expired" in words(page, 403)
        assert fields_of(page)["label"] == ""
    foreign = strict.post(new_key, own_token, headers={"origin": "https://other.example"})
    assert "did not come from this site's own address" in words(foreign, 403)
    assert not ApiKey.objects.exists()


def test_an_expired_login_or_logout_says_so(strict):
    assert "had expired" in words(strict.post("/admin/logout/", follow=True))
    stranger = visitor(enforce_csrf_checks=True)
    page = stranger.post("/admin/login/", {"username": account("root").username, "password": PASSWORD})
    assert "had expired" in words(page, 403)
    assert stranger.get("/admin/").status_code == 302


def test_pruning_forgets_old_outcomes(admin, new_key):
    open_form(admin, new_key)()
    Submission.objects.update(at=F("at") - submissions.FORM_LIFE - timedelta(days=1))
    pruning.prune()
    assert not Submission.objects.exists()


@pytest.mark.e2e
@pytest.mark.sqlite_only
def test_in_a_browser_a_double_click_logs_in_once_and_shows_the_one_key(api, admin, new_key):
    with browser_page(api.url) as page:
        page.goto("/admin/login/")
        page.get_by_label("Username").fill("root")
        page.get_by_label("Password").fill("wrong")
        # Counted here, since a browser may merge two quick submissions into one.
        page.evaluate("sent = 0; addEventListener('submit', (event) => (sent++, event.preventDefault()))")
        page.get_by_role("button", name="Log in").dblclick()
        assert page.evaluate("sent") == 1

        page.context.add_cookies(
            [{"name": "sessionid", "value": admin.cookies["sessionid"].value, "url": api.url}]
        )
        page.goto(new_key)
        page.get_by_role("button", name="Create key").dblclick()
        key = page.locator("#secret").inner_text()
        page.reload()
        expect(page.locator("#secret")).to_have_text(key, timeout=60_000)
    assert [key[: keys.PREFIX_LENGTH]] == [row.prefix for row in ApiKey.objects.all()]
