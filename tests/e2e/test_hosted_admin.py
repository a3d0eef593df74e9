"""The admin as it is deployed: hosted mode, PostgreSQL, two instances, and nginx with TLS in front.

Processes are slow to start, so one test takes an operator through all of it.
"""

import html
import re
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from django.conf import global_settings

from agenthost.governance import roles
from sessions_app.models import ApiKey, Session
from tests.behaviour import kinds
from tests.behaviour.ledger import Ledger
from tests.behaviour.steps import decide
from tests.durability.test_broker_tls import make_certificate
from tests.e2e.test_nginx import start_nginx
from tests.support.admin import account, audited, path_of, words
from tests.support.database import rows
from tests.support.forms import fields_of
from tests.support.model_replies import Call
from tests.support.model_server import ModelServer

pytestmark = [pytest.mark.e2e, pytest.mark.postgresql_only]
ONE, OTHER = 0, 1


class Browser:
    """Keeps cookies and names its origin as a browser does. Each request says which instance must answer."""

    def __init__(self, url, instances):
        self.url, self.addresses = url, [f"127.0.0.1:{one.port}" for one in instances]
        self.http = httpx.Client(base_url=url, timeout=120, verify=False, trust_env=False)

    def request(self, instance, method, path, **options):
        # nginx takes them in turn, so the next request goes to the one that did not get this.
        if self.http.get("/liveness").headers["x-instance"] == self.addresses[instance]:
            self.http.get("/liveness")
        reply = self.http.request(method, path, **options)
        assert reply.headers["x-instance"] == self.addresses[instance]
        # On the other instance, which has to know all that the first one did.
        return self.get(1 - instance, reply.headers["location"]) if reply.is_redirect else reply

    def get(self, instance, path):
        return self.request(instance, "GET", path)

    def post(self, instance, path, fields, origin=None):
        return self.request(instance, "POST", path, data=fields, headers={"origin": origin or self.url})

    def submit(self, path, **typed):
        """A form that one instance shows, and the other gets."""
        return self.post(OTHER, path, fields_of(self.get(ONE, path)) | typed)

    def log_in(self, name, password):
        return self.submit(path_of("login"), username=name, password=password)

    def is_logged_in(self):
        [answer] = {self.get(one, path_of("users")).url.path != path_of("login") for one in (ONE, OTHER)}
        return answer


def secret(page):
    assert page.status_code == 200, page.text
    return re.search(r'id="secret">(.*?)<', page.text)[1]


def test_an_operator_works_across_two_instances_behind_nginx(site, alice, settings, tmp_path):
    settings.PASSWORD_HASHERS = global_settings.PASSWORD_HASHERS  # Those that the instances read.
    site.env |= {"AGENTHOST_MODE": "hosted", "AGENTHOST_SECRET_KEY": settings.SECRET_KEY}
    instances = [site.serve(wait=False) for _ in range(2)]
    sessions = pay_with_each_framework(alice, Ledger(tmp_path / "paid"))
    password = roles.create_account("root", actor="test", superuser=True)
    certificate = make_certificate(tmp_path, "localhost")
    url = start_nginx(
        site, *(one.wait_until_live() for one in instances), certificate=certificate, read_seconds=120
    )
    root, sam = Browser(url, instances), Browser(url, instances)

    logs_in_on_both(root, password)
    gets_every_static_file_from_both(root)
    refuses_forged_forms(root)
    makes_one_key_of_a_double_click(root)
    shares_accounts_and_locks(root, sam)
    reveals_each_transcript(root, sessions)

    root.post(ONE, path_of("logout"), {"csrfmiddlewaretoken": root.http.cookies["csrftoken"]})
    assert not root.is_logged_in()


def pay_with_each_framework(alice, ledger):
    """In this process, which has the frameworks loaded. The admin needs no agent's code."""
    with ModelServer() as model:
        for kind in kinds.KINDS:
            kinds.load(kind).register(kind, model.url, ledger.pay)
            model.queue([Call("pay", {"amount": 5})], [f"<b>Paid</b> by {kind}."])
            where = {"model": kind, "conversation": kind}
            alice.say(decide(alice.say(f"Ask {kind} to pay.", **where)), **where)
    assert ledger.paid == [5] * len(kinds.KINDS)
    return {kind: rows(Session, key=kind)[0].id for kind in kinds.KINDS}


def logs_in_on_both(browser, password):
    assert not browser.is_logged_in()
    fields = fields_of(browser.get(ONE, path_of("sessions"))) | {"username": "root", "password": password}
    for instance in (OTHER, ONE):
        page = browser.post(instance, path_of("login"), fields)
        assert (str(page.url), "Hosted mode" in page.text) == (browser.url + path_of("sessions"), True)
    assert browser.is_logged_in()
    assert {cookie.name for cookie in browser.http.cookies.jar if cookie.secure} >= {"sessionid", "csrftoken"}
    assert [entry.actor for entry in audited("login")] == ["operator:root"]


def gets_every_static_file_from_both(browser):
    files = set(re.findall(r'(?:href|src)="(/static/[^"]+)', browser.get(ONE, path_of("index")).text))
    assert {"css", "js", "svg"} <= {file.rpartition(".")[2] for file in files}
    for file in files:
        one, other = (browser.get(instance, html.unescape(file)) for instance in (ONE, OTHER))
        assert (one.status_code, other.status_code, one.content == other.content) == (200, 200, True), file


def refuses_forged_forms(browser):
    path = path_of("tenant_create")
    fields = fields_of(browser.get(ONE, path)) | {"name": "acme"}
    assert browser.post(OTHER, path, fields, origin="https://elsewhere.test").status_code == 403
    assert browser.post(OTHER, path, fields | {"csrfmiddlewaretoken": "x" * 64}).status_code == 403
    assert audited("tenant.create") == []
    assert browser.post(OTHER, path, fields).status_code == 200
    assert [entry.tenant for entry in audited("tenant.create")] == ["acme"]


def makes_one_key_of_a_double_click(browser):
    path = path_of("key_create", {"tenant_id": rows(Session)[0].tenant_id})
    fields = fields_of(browser.get(ONE, path))

    def click(_):
        return browser.http.post(path, data=fields, headers={"origin": browser.url})

    with ThreadPoolExecutor() as pool:
        replies = list(pool.map(click, range(2)))
    assert {reply.headers["x-instance"] for reply in replies} == set(browser.addresses)
    shown = {secret(browser.get(one, reply.headers["location"])) for one, reply in enumerate(replies)}
    assert (len(shown), ApiKey.objects.count()) == (1, 1)


def shares_accounts_and_locks(root, sam):
    path = path_of("role_grant")
    fields = fields_of(root.get(ONE, path)) | {"account": "sam", "role": "viewer", "tenants": "*"}
    [password] = {secret(root.post(instance, path, fields)) for instance in (OTHER, ONE)}
    ids = {"account_id": account("sam").id}

    wrong = fields_of(sam.get(ONE, path_of("login"))) | {"username": "sam", "password": "wrong"}
    replies = [sam.post(instance, path_of("login"), wrong) for instance in (ONE, OTHER, ONE, OTHER, ONE)]
    assert [reply.status_code for reply in replies] == [200] * 4 + [429]
    assert "sam is unlocked." in words(root.submit(path_of("account_unlock", ids)))
    sam.log_in("sam", password)
    assert sam.is_logged_in()
    root.submit(path_of("account_reset_password", ids))
    assert not sam.is_logged_in()


def reveals_each_transcript(browser, sessions):
    for kind, session_id in sessions.items():
        ids = {"session_id": session_id}
        said = [f"Ask {kind} to pay.", '"amount": 5', "receipt 5", f"<b>Paid</b> by {kind}."]
        hidden = words(browser.get(OTHER, path_of("session", ids)))
        assert [part for part in said if part in hidden] == [], kind
        revealed = words(browser.submit(path_of("session_reveal", ids), reason="Ticket 1"))
        assert re.search(".*".join(map(re.escape, said)), revealed), revealed
        assert "Tool call pay" in revealed and "Claimed" not in revealed, revealed
    assert len(audited("reveal")) == len(sessions)
