"""Operators, and the admin's pages as they see them."""

import html
import re
from types import SimpleNamespace
from urllib.parse import urlencode

from django.contrib.auth import get_user_model
from django.test import Client

import agenthost
from agenthost.governance import erasure, prices
from agenthost.models import Grant
from sessions_app.models import AuditEntry, EndUser, Session, Tenant, Turn
from sessions_app.scopes import across_users
from tests.support.client import decide
from tests.support.database import new_key, rows
from tests.support.files import upload
from tests.support.webhooks import past_delivery

PASSWORD = "a long enough password"
SECRET = "s3cret"
MARKUP = """"'><img src=x onerror=alert(1)>"""
PATHS = {
    "index": "",
    "login": "login/",
    "logout": "logout/",
    "search": "search/",
    "password_change": "password/",
    "tenants": "tenants/",
    "tenant_create": "tenants/new/",
    "agent_rename": "tenants/rename-agent/",
    "tenant": "tenants/{tenant_id}/",
    "tenant_policy": "tenants/{tenant_id}/policy/",
    "tenant_erase": "tenants/{tenant_id}/erase/",
    "keys": "keys/",
    "key_create": "tenants/{tenant_id}/keys/new/",
    "key_revoke": "tenants/{tenant_id}/keys/{key_id}/revoke/",
    "users": "users/",
    "user": "users/{user_id}/",
    **{
        f"user_{action}": f"users/{{user_id}}/{action}/"
        for action in ("actions", "memory", "export", "hold", "release", "suspend", "unsuspend", "erase")
    },
    "user_files": "users/{user_id}/files/",
    "user_file": "users/{user_id}/files/{file_id}/",
    "user_file_content": "users/{user_id}/files/{file_id}/content/",
    "sessions": "sessions/",
    "session": "sessions/{session_id}/",
    "turn": "sessions/{session_id}/turns/{turn_id}/",
    "session_reveal": "sessions/{session_id}/reveal/",
    "session_erase": "sessions/{session_id}/erase/",
    "unfinished": "unfinished/",
    "actions": "actions/",
    "approvals": "approvals/",
    "approval": "approvals/{approval_id}/",
    "failures": "failures/",
    "feedback": "feedback/",
    "tool_failures": "tool-failures/",
    "usage": "usage/",
    "prices": "prices/",
    "price_set": "prices/set/",
    "price_remove": "prices/{price_id}/remove/",
    "webhooks": "webhooks/",
    "webhook_add": "tenants/{tenant_id}/webhooks/new/",
    "webhook_remove": "webhooks/{webhook_id}/remove/",
    "deliveries": "deliveries/",
    "delivery_resend": "deliveries/{delivery_id}/resend/",
    "audit": "audit/",
    "audit_verify": "audit/verify/",
    "audit_export": "audit/export/",
    "erasures": "erasures/",
    "receipt": "erasures/{erasure_id}/",
    "receipt_unsuspend": "erasures/{erasure_id}/unsuspend/",
    "pruning": "pruning/",
    "pruned": "pruned/",
    "pruning_run": "pruning/run/",
    "operators": "operators/",
    "role_grant": "operators/grant/",
    "role_revoke": "operators/{grant_id}/revoke/",
    "account_reset_password": "operators/accounts/{account_id}/reset-password/",
    "account_unlock": "operators/accounts/{account_id}/unlock/",
    "account_delete": "operators/accounts/{account_id}/delete/",
}
IDS = (
    "tenant_id",
    "key_id",
    "user_id",
    "session_id",
    "turn_id",
    "file_id",
    "erasure_id",
    "grant_id",
    "account_id",
    "approval_id",
    "price_id",
    "webhook_id",
    "delivery_id",
)


def account(name, **fields):
    accounts = get_user_model().objects
    found = accounts.filter(username=name).first()
    return found or accounts.create_user(name, password=PASSWORD, **{"is_staff": True, **fields})


def grant_of(name, role, tenant=None):
    tenant = tenant and Tenant.objects.get_or_create(name=tenant)[0]
    return Grant.objects.create(account=account(name), role=role, tenant=tenant)


def visitor(**options):
    return Client(headers={"host": "localhost"}, **options)


def log_in(client, name, password=PASSWORD, **options):
    return client.post("/admin/login/", {"username": name, "password": password}, **options)


def operator(name, role, tenant=None):
    """A client that is logged in with this role in this tenant, or in all."""
    grant_of(name, role, tenant)
    client = visitor()
    assert log_in(client, name).status_code == 302
    return client


def path_of(name, ids=None, **query):
    return f"/admin/{PATHS[name].format_map(ids or {})}{'?' if query else ''}{urlencode(query)}"


def words(response, status=200):
    """The text of a page's main part, as a person reads it."""
    assert response.status_code == status, response.content.decode()[-2000:]
    main = re.search(r"<main.*</main>", response.text, re.DOTALL)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", main[0] if main else response.text)).split())


def every_page(client, world):
    """Each page that a GET gives, by path: every route, each list narrowed, and each kind of search."""
    paths = [path_of(name, world.ids) for name in PATHS if name not in ("login", "logout")]
    lists = ("index", "users", "sessions", "actions", "approvals", "failures", "audit", "keys", "erasures")
    lists += ("feedback", "tool_failures", "webhooks", "deliveries", "unfinished", "pruned")
    paths += [path_of(name, tenant=world.tenant_id) for name in lists]
    paths += [path_of("sessions", user=world.user_id), path_of("audit", subject=world.user_id)]
    paths += [path_of("actions", user=world.user_id)]
    paths += [path_of("usage", tenant=world.tenant_id, by=by) for by in ("user", "agent")]
    pages = {path: client.get(path) for path in paths}
    for term in world.terms:
        pages |= {f"{name} {term}": client.get(path_of(name, q=term)) for name in lists[1:]}
        pages[f"search {term}"] = client.get(path_of("search", s=term), follow=True)
        pages[f"suggest {term}"] = client.get(path_of("search", s=term), headers={"HX-Request": "true"})
    return pages


def audited(action):
    return list(AuditEntry.objects.filter(action=action).order_by("id"))


def busy_tenant(api, name, mark):
    """A tenant with a bit of everything. `mark` is in every value that a user or an agent chooses."""

    @agenthost.agent(f"{name}-agent")
    async def run(turn):
        await turn.checkpoints.save({"said": turn.text}, label=f"step {mark}")
        await turn.memory.put(f"{SECRET} key {mark}", f"{SECRET} value {mark}")
        if turn.text == "fail":
            raise RuntimeError(f"{SECRET} traceback {mark}")
        turn.model_call(f"model {mark}", instructions=f"{SECRET} prompt {mark}").end(error=f"{SECRET} {mark}")
        yield agenthost.Reasoning(f"{SECRET} thought {mark}")
        yield agenthost.ToolCall(f"look {mark}", {"for": f"{SECRET} {mark}"}, f"{SECRET} result {mark}")
        yield f"{SECRET} reply {mark}"
        yield agenthost.ApprovalRequest(f"pay {mark}", {"to": f"{SECRET} {mark}"})
        yield agenthost.Usage(100, 10)

    key = new_key(name, label=f"key {mark}")
    caller = api.user(f"user {mark}", key=key, headers={"x-agent-foundry-call-id": f"call {mark}"})
    where = {"model": f"{name}-agent", "conversation": f"{name}-talk"}
    caller.http.post("/conversations", json={"metadata": {"note": SECRET}})
    first = caller.say(f"{SECRET} message {mark}", instructions=f"{SECRET} orders {mark}", **where)
    caller.http.post(
        f"/responses/{first['id']}/feedback", json={"rating": "down", "comment": f"{SECRET} comment {mark}"}
    )
    caller.say(decide(first, False, reason=f"{SECRET} refusal {mark}"), **where)
    caller.say("fail", **where)
    caller.say("once more", **where)
    api.user("gone", key=key).say(model=f"{name}-agent")
    tenant = Tenant.objects.get(name=name)
    with across_users():
        gone, user = (EndUser.objects.get(tenant=tenant, user_id=who) for who in ("gone", f"user {mark}"))
    receipt = erasure.erase_user(gone.as_owner(), actor="test", reason="Asked.")
    delivery = past_delivery(user.as_owner(), removed=False)
    ids = {
        "webhook_id": delivery.webhook_id,
        "delivery_id": delivery.id,
        "tenant_id": tenant.id,
        "user_id": user.id,
        "session_id": rows(Session, key=f"{name}-talk")[0].id,
        "turn_id": rows(Turn, response_id=first["id"])[0].id,
        "file_id": upload(caller, f"{SECRET} text {mark}".encode(), f"{SECRET} name {mark}"),
        "key_id": tenant.keys.get().id,
        "erasure_id": receipt.id,
        "price_id": prices.set_price(tenant, f"{name}-agent", "1", "2", actor="test").id,
        "approval_id": decide(first)[0]["approval_request_id"],
        "grant_id": grant_of(f"{name}-colleague", "viewer", name).id,
        "account_id": account(f"{name}-colleague").id,
    }
    terms = ["user", user.user_id, first["id"], f"{name}-talk", f"call {mark}", name]
    return SimpleNamespace(**ids, ids=ids, terms=terms, caller=caller, first=first, where=where)
