"""examples/shop, run as its README says."""

import subprocess
import sys
import uuid

import pytest

from tests.support.browser import browser_page
from tests.support.processes import ROOT, Process
from tests.support.servers import free_port, listening, wait_until

pytestmark = [pytest.mark.e2e, pytest.mark.postgresql_only]
SHOP, PASSWORD = ROOT / "examples/shop", "a long enough password"
MANAGE = [sys.executable, "manage.py"]


@pytest.fixture
def databases(postgres):
    return {name: f"{name.lower()}_{uuid.uuid4().hex}" for name in ("DATABASE", "AGENTS_DATABASE", "LEDGER")}


@pytest.fixture
def shop(deployment, postgres, databases, redis):
    deployment.env |= {
        f"SHOP_{setting}": postgres.create_database(name) for setting, name in databases.items()
    }
    deployment.env |= {"SHOP_BROKER": redis.url, "SHOP_DIGEST_SECONDS": "0.5", "PYTHONUNBUFFERED": "1"}
    return deployment


def run(shop, *command):
    done = subprocess.run(command, cwd=SHOP, env=shop.env, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    return done.stdout


def start(shop, name, *command, port=None):
    shop.processes.append(Process([*map(str, command)], shop.env, shop.folder / f"{name}.log", SHOP, port))
    return shop.processes[-1]


def join_and_buy(page, name, item):
    page.goto("/join/")
    for field, value in {"username": name, "email": f"{name}@mail.example"}.items():
        page.fill(f"[name={field}]", value)
    for field in ("password1", "password2"):
        page.fill(f"[name={field}]", PASSWORD)
    page.get_by_role("button", name="Join").click()
    page.wait_for_url("**/login/")
    sign_in(page, name)
    page.get_by_role("button", name=f"Buy a {item}").click()
    page.get_by_role("link", name="Receipt").wait_for()


def sign_in(page, name):
    page.fill("[name=username]", name)
    page.fill("[name=password]", PASSWORD)
    page.get_by_role("button", name="Sign in").click()


def download(page, name):
    with page.expect_download() as started:
        page.get_by_role("link", name=name).click()
    return started.value.path()


def upload(page, receipt):
    page.get_by_label("Upload a receipt").set_input_files(receipt)
    page.get_by_role("button", name="Get a certificate").click()


def test_customers_get_a_pdf_and_a_digest_and_leave_nothing_behind(shop, postgres, databases, tmp_path):
    def ask(statement, database="AGENTS_DATABASE"):
        return [value for (value,) in postgres.sql(statement, databases[database])]

    run(shop, *MANAGE, "migrate")
    server = start(shop, "serve", *MANAGE, "serve", "--no-worker", "--port", port := free_port(), port=port)
    options = ["--beat", "--concurrency=1", f"--schedule={tmp_path}/schedule"]
    celery = start(shop, "celery", sys.executable, "-m", "celery", "-A", "shop", "worker", *options)

    with browser_page(server.url) as ann:
        bob = ann.context.browser.new_context(base_url=server.url).new_page()
        wait_until(lambda: server.popen.poll() is not None or listening(port), 120, "the server")
        join_and_buy(ann, "ann", "kettle")
        join_and_buy(bob, "bob", "toaster")

        upload(ann, receipt := download(ann, "Receipt"))
        certificate = download(ann, "warranty-1.pdf").read_bytes()
        assert "Your kettle is covered" in ann.inner_text("#answer")
        assert certificate.startswith(b"%PDF-") and b"Order no. 1: one kettle".hex().encode() in certificate

        link = ann.get_attribute("#answer a", "href")
        assert [page.request.get(link).status for page in (ann, bob)] == [200, 404]
        forged = ann.request.post("/agents/v1/files", multipart={"purpose": "user_data"})
        assert (forged.status, forged.json()["error"]["code"]) == (403, "csrf_failed")
        upload(bob, receipt)
        bob.get_by_text("one of your orders").wait_for()

        for name, order in {"ann": "no. 1: one kettle", "bob": "no. 2: one toaster"}.items():
            wait_until(lambda order=order: order in celery.log, 120, f"{name}'s digest")
            assert f"To: {name}@mail.example" in celery.log
        celery.kill()  # A digest that began at midnight could store a turn after the erasure.
        anns, bobs = ask("SELECT id::text FROM shop_customer ORDER BY username", "DATABASE")
        assert set(ask("SELECT user_id FROM sessions_app_enduser")) == {anns, bobs}

        ann.get_by_role("button", name="Delete my account").click()
        ann.wait_for_url("**/login/")
        assert ann.request.get(link).status == 401

    wait_until(
        lambda: ask("SELECT finished_at IS NOT NULL FROM agenthost_erasure") == [True], what="the erasure"
    )
    assert ask("SELECT user_id FROM sessions_app_enduser") == [bobs]
    assert ask("SELECT count(*) FROM sessions_app_storedfile") == [1]

    for dump in (
        run(shop, postgres.bin / "pg_dump", shop.env["SHOP_DATABASE"]),
        run(shop, *MANAGE, "dumpdata"),
    ):
        assert (bobs in dump, "toaster" in dump, anns in dump, "ann@mail" in dump) == (
            True,
            True,
            False,
            False,
        )
    assert "Traceback" not in server.log + celery.log
