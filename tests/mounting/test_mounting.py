import re
import sys

import httpx
import pytest
from celery import Celery
from django.db import connection
from websockets.sync.client import connect

from tests.mounting.project import EMAIL, PASSWORD, succeed
from tests.support.chat import reply_to
from tests.support.client import Caller, refusal, text
from tests.support.processes import Process
from tests.support.servers import free_port, listening, wait_until
from tests.support.sockets import connected

FROM_THE_SHELL = f"""
import agenthost
from tests.mounting.shop.models import Member

member = Member.objects.create(email="{EMAIL}")
assert agenthost.run("counter", "Hi", user=member.pk).text == "1 member, 0 items"
assert agenthost.erase_user(member.pk, reason="Asked")["status"] == "completed"
print(member.pk)
"""


def log_in(browser, path):
    token = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', browser.get(path).text)[1]
    fields = {"username": EMAIL, "password": PASSWORD, "csrfmiddlewaretoken": token}
    assert browser.post(path, data=fields).status_code == 302


@pytest.mark.e2e
def test_a_project_keeps_its_own_users_and_admin_and_gains_the_host(shop, new_database):
    shop.env["SHOP_AGENTS_DATABASE"] = new_database("agents")
    succeed(shop, "makemigrations", "--check", "--dry-run")
    succeed(shop, "migrate")
    succeed(shop, "createsuperuser", "--noinput", "--email", EMAIL)
    key, operator_key = succeed(shop, "keys", "create"), succeed(shop, "keys", "create", "--operator")
    succeed(shop, "roles", "grant", EMAIL, "reviewer")
    server = shop.serve(worker=True, port=free_port(), wait=False)
    wait_until(lambda: server.popen.poll() is not None or listening(server.port), what="the server")
    assert f"{server.url}/agents/v1" in server.log
    url = f"{server.url}/agents"
    alice = Caller(url, "alice", key)

    assert refusal(Caller(url, "alice").post()) == (401, "invalid_api_key"), "mounting is strict by default"
    first = alice.stream()[-1]["response"]
    assert text(alice.wait(alice.say(after=first, background=True))) == "1 member, 2 items"
    with connected(Caller(url, "bob", key)) as socket:
        assert text(socket.say()) == "1 member, 0 items"
    for path in ("/v1/responses", "/agents/v1/stock"):
        with connect(server.url.replace("http", "ws") + path, proxy=None) as own:
            assert own.recv(10) == path
    assert reply_to(Caller(url, "bob", key), stream=True)["content"] == "1 member, 0 items"

    with httpx.Client(base_url=server.url, trust_env=False) as browser:
        log_in(browser, "/admin/login/")
        own = browser.get("/admin/shop/member/").text
        assert (EMAIL in own, "Django administration" in own, "unfold" in own) == (True, True, False)
        pages = ("", "users/", "users/1/", "sessions/1/", "operators/?q=boss", "audit/", "keys/", "tenants/")
        assert {browser.get(f"/agents/admin/{page}").status_code for page in pages} == {200}
        assert "Revoke" in browser.get("/agents/admin/operators/?q=boss&o=-0").text
        assert "Revoke" not in browser.get("/agents/admin/operators/?q=nobody").text
        assert "/accounts/" not in browser.get("/agents/admin/operators/").text
        assert browser.get("/agents/admin/operators/accounts/1/delete/").status_code == 404
        assert "alice" in browser.get("/agents/admin/users/").text
        expired = browser.post("/agents/admin/tenants/new/", data={"name": "acme"})
        assert (expired.status_code, "This page had expired" in expired.text) == (403, True)
        described = browser.get("/agents/docs/openapi.json").json()
        assert (described["servers"], "/v1/responses" in described["paths"]) == ([{"url": "/agents"}], True)
        as_operator = {"authorization": f"Bearer {operator_key}"}
        [session] = browser.get("/agents/ops/v1/users/alice/sessions", headers=as_operator).json()["data"]
        assert (session["id"], session["created_at"][-1]) == (1, "Z")
        wait_until(lambda: ">The schedule</td>" in browser.get("/agents/admin/pruning/").text, what="a prune")
        browser.cookies.clear()
        log_in(browser, "/agents/admin/login/")
        erased = browser.delete("/agents/ops/v1/users/alice?reason=Asked", headers=as_operator)
    assert erased.json()["status"] == "completed"
    assert alice.http.get(f"/responses/{first['id']}").status_code == 404


@pytest.mark.e2e
def test_a_projects_views_tasks_and_shell_run_turns_each_on_one_loop(shop, redis, tmp_path):
    succeed(shop, "migrate")
    member = succeed(shop, "shell", "--verbosity=0", "--command", FROM_THE_SHELL)
    expected, ports = f"1 loop for {EMAIL}", (free_port(), free_port())
    shop.env["SHOP_WITHOUT_ASGI"] = "1"
    asgi = shop.serve(port=ports[0], wait=False)
    wsgi = shop.start("runserver", "--noreload", f"127.0.0.1:{ports[1]}", port=ports[1])
    worker = [sys.executable, "-m", "celery", "-A", "tests.mounting.shop.tasks", "worker", "--concurrency=1"]
    shop.processes.append(Process(worker, shop.env | {"SHOP_BROKER": redis.url}, tmp_path / "shop.log"))
    key = succeed(shop, "keys", "create")

    for server in (wsgi, asgi):
        wait_until(lambda server=server: listening(server.port), 120, "the server")
        with httpx.Client(base_url=server.url, trust_env=False, timeout=60) as browser:
            assert [browser.get(path).text for path in ("/ask", "/ask_async") * 2] == [expected] * 4
            assert browser.get("/models").status_code == 404, "That path is the project's."
            on_sqlite = connection.vendor == "sqlite"
            assert ("non_atomic_requests" if on_sqlite else expected) in browser.get("/ask_atomic").text
        caller = Caller(f"{server.url}/agents", member, key)
        assert text(caller.stream(model="loops")[-1]["response"]) == expected
        assert text(caller.wait(caller.say(model="loops", background=True))) == expected

    with Celery(broker=redis.url, set_as_current=False, fixups=[]) as app:
        for out in (tmp_path / "first", tmp_path / "second"):
            app.send_task("digest", [member, str(out)])
            assert wait_until(lambda out=out: out.exists() and out.read_text(), 120, "the task") == expected
