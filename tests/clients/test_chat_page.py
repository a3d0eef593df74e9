"""The chat page in real Chromium: at the host's /chat, and on a site of another origin with JWTs."""

import asyncio
import os
import re
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import chain, repeat
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from playwright.sync_api import expect

import agenthost
from agenthost.agents import registry
from agenthost.api import markdown
from agenthost.health import workers
from examples.chat.local import Site
from tests.governance.people import command
from tests.support.agents import gated, payer, recall
from tests.support.browser import chromium, page_in
from tests.support.processes import Process
from tests.support.servers import free_port, listening, wait_until

pytestmark = [pytest.mark.e2e, pytest.mark.sqlite_only]
MARKUP = '<img src=x onerror="throw 1"><b>bold</b> &amp;'
CUT = "This answer was cut off."


@pytest.fixture(scope="module")
def browser():
    # The database is emptied after each test, while Playwright's loop is still in this thread.
    with patch.dict(os.environ, DJANGO_ALLOW_ASYNC_UNSAFE="1"), chromium() as shared:
        yield shared


@pytest.fixture
def worker(api, monkeypatch):
    """The in-process host runs background turns, but sends no heartbeat."""
    state = SimpleNamespace(alive=1)
    monkeypatch.setattr(workers, "survey", lambda: state)
    return state


@pytest.fixture
def page(browser, api, worker):
    with page_in(browser, api.url) as opened:
        yield opened


@pytest.fixture
def site(api, settings):
    with Site(0, api.url) as site:
        for name, value in site.host_settings().items():
            setattr(settings, name, value.split(",") if name.endswith("ORIGINS") else value)
        yield site
        site.shutdown()


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def click(within, name):
    """Not with the pointer, which misses a button that a new answer moves between its press and release."""
    found = within.get_by_role("button", name=name).first
    expect(found).to_be_visible()
    found.dispatch_event("click")


def say(page, text):
    page.get_by_label("Message").fill(text)
    click(page, "Send")
    expect(page.get_by_label("Message")).to_have_value("")


def card(page, text):
    return page.get_by_label("Waiting").locator(".card", has_text=text)


def shows(page, *texts):
    expect(page.locator(".user, .assistant")).to_have_text(list(texts))


def parrot():
    @agenthost.agent("parrot")
    async def run(turn):
        turn.state["count"] = turn.state.get("count", 0) + 1
        yield f"{turn.user_id} {turn.state['count']}: {turn.text}"


def slow_payer():
    """Pays once the gate opens, and fails afterwards if the amount is 13."""
    seen = SimpleNamespace(paying=threading.Event(), gate=threading.Event(), paid=[])

    @agenthost.agent("slow-payer")
    async def run(turn):
        for decision in turn.approvals:
            async with turn.action("pay", decision.arguments):
                seen.paying.set()
                while not seen.gate.is_set():
                    await asyncio.sleep(0.01)
                seen.paid.append(decision.arguments["amount"])
            if decision.arguments["amount"] == 13:
                raise RuntimeError
            yield "It was paid."
        if turn.text:
            yield agenthost.ApprovalRequest("pay", {"amount": int(turn.text)})

    return seen


def test_local_py_gives_a_chat_for_each_user_and_a_curl_line_that_works(browser, deployment, tmp_path):
    port, host_port = free_port(), free_port()
    arguments = [sys.executable, "examples/chat/local.py", "--port", str(port), "--host-port", str(host_port)]
    local = Process(arguments, deployment.env, tmp_path / "local.log", port=host_port)
    deployment.processes.append(local)
    wait_until(lambda: listening(port))
    with page_in(browser, f"http://127.0.0.1:{port}") as page:
        history = page.get_by_label("History").get_by_role("button")
        page.goto("/")
        local.wait_until_live()
        say(page, "Good morning")
        shows(page, "Good morning", "Hello alice. Turn 1: Good morning")
        expect(button(page, "Regenerate")).to_be_visible()
        page.get_by_label("Agent").select_option("refunds")
        say(page, "Refund 40")
        expect(history).to_have_text(["Refund 40refunds · waiting for you", "Good morningecho"])
        click(page, "Approve")
        expect(page.get_by_role("log")).to_contain_text("The refund of 40 was paid.")
    [curl] = wait_until(lambda: re.findall("curl .*\n", local.log))
    assert "Hello alice" in subprocess.check_output(curl, shell=True, text=True)
    local.send(signal.SIGTERM)
    local.popen.wait(60)
    assert not listening(host_port)


def test_a_site_names_its_own_user_and_an_expired_token_is_renewed(page, site):
    parrot()
    tokens = chain([site.token("carol", seconds=-600)], repeat(site.token("carol")))
    session = {"host": site.host_url, "user": "carol"}
    page.route("**/chat/session", lambda route: route.fulfill(json={**session, "token": next(tokens)}))
    page.goto(site.url)
    say(page, "Hi")
    shows(page, "Hi", "carol 1: Hi")
    expect(page.get_by_label("Signed in as")).to_have_value("carol")
    expect(page.get_by_label("Signed in as")).not_to_be_editable()


@pytest.mark.parametrize("alive", [1, 0], ids=["with a worker", "with none"])
def test_a_refund_that_is_being_paid_during_a_reload_shows_as_paid(page, worker, settings, alive):
    worker.alive, seen = alive, slow_payer()
    settings.AGENTHOST_RETRY_SECONDS = 120
    page.goto("/chat")
    say(page, "40")
    click(page, "Approve")
    expect(page.get_by_role("log")).to_contain_text("Approved.")
    assert seen.paying.wait(60)
    page.reload()
    expect(page.get_by_role("log")).to_contain_text("Working")
    seen.gate.set()
    expect(page.get_by_role("log")).to_contain_text("Approved. It ran.")
    shows(page, "40", "It was paid.")
    expect(page.get_by_role("button", name=re.compile("Approve|Edit|Regenerate"))).to_have_count(0)
    assert seen.paid == [40]


def test_a_payment_shows_though_its_turn_failed(page):
    slow_payer().gate.set()
    page.goto("/chat")
    say(page, "13")
    click(page, "Approve")
    expect(page.get_by_role("log")).to_contain_text("The agent failed.")
    expect(page.get_by_role("log")).to_contain_text("Approved. It ran.")
    expect(button(page, "Try again")).to_have_count(0)


def test_denying_what_another_tab_has_approved_says_so(page):
    seen = payer()
    page.goto("/chat")
    say(page, "5")
    expect(button(page, "Deny")).to_be_visible()
    # This tab must not learn of the decision by itself.
    page.route("**/turns?*", lambda route: route.abort())
    other = page.context.new_page()
    other.goto(page.url)
    click(other, "Approve")
    shows(other, "5", "paid.")
    with page.expect_response("**/v1/responses"):
        click(page, "Deny")
    page.unroute("**/turns?*")
    expect(page.get_by_role("alert")).to_have_text("Already approved.")
    expect(page.get_by_role("log")).to_contain_text("Approved. It ran.")
    expect(page.get_by_role("log")).not_to_contain_text("Denied")
    assert seen.paid == [5]


@pytest.mark.parametrize("together", [False, True], ids=["singly", "an agent that needs all at once"])
def test_each_approval_gets_the_decision_that_was_clicked(api, page, together):
    seen, agent = payer(), registry.agents["payer"]
    agent._inspection = replace(api.call(agent.inspection()), answers_together=together)
    page.goto("/chat")
    say(page, "5 6 7")
    button(card(page, "7"), "Approve").dblclick()
    if together:
        expect(card(page, "7")).to_contain_text("not sent yet")
    click(card(page, "5"), "Deny")
    click(card(page, "6"), "Deny")
    verdicts = ["Denied.", "Denied.", "Approved. It ran."]
    expect(page.get_by_role("log").locator("summary strong")).to_have_text(verdicts)
    expect(page.get_by_role("alert")).to_have_count(0)
    assert seen.paid == [7]


def test_a_question_is_answered_in_its_form_or_in_the_main_box(page):
    schema = {"properties": {"street": {"type": "string"}, "number": {"type": "integer"}}}
    questions = [
        "Which colour?",
        {"field": "size"},
        {"value": "Where to?", "response_schema": schema},
        "More?",
    ]

    @agenthost.agent("asker")
    async def asker(turn):
        for answer in turn.answers:
            yield f"Heard {answer.output}"
        yield agenthost.Question(questions.pop(0))

    page.goto("/chat")
    say(page, "A shirt")
    card(page, "Which colour?").get_by_label("Answer").fill("Red")
    click(page, "Answer")
    expect(card(page, '"field": "size"')).to_be_visible()
    say(page, "Large")
    shows(page, "A shirt", "Red", "Heard Red", "Large", "Heard Large")
    card(page, "Where to?").get_by_label("street").fill("High")
    page.get_by_label("number").fill("4")
    click(page, "Answer")
    expect(page.locator(".assistant").last).to_have_text('Heard {"street":"High","number":4}')
    expect(page.get_by_role("alert")).to_have_count(0)

    asked = []
    page.on("dialog", lambda dialog: (asked.append(dialog.message), dialog.dismiss()))
    click(page, "Edit")
    click(page, "Save")
    assert "acted on an answer" in asked[0]


@pytest.mark.parametrize("alive", [1, 0], ids=["with a worker", "with none"])
def test_a_stopped_answer_stays_marked_and_trying_again_leaves_one_message(page, worker, alive):
    worker.alive, gate = alive, gated()
    page.goto("/chat")
    say(page, "Go")
    shows(page, "Go", "before")
    click(page, "Stop")
    for _ in ("as it happened", "as stored"):
        expect(page.get_by_role("log")).to_contain_text(f"Stopped. {CUT}")
        shows(page, "Go", "before")
        page.reload()
    gate.open.set()
    click(page, "Try again")
    shows(page, "Go", "before after")
    expect(page.get_by_role("log")).not_to_contain_text(CUT)


def test_an_answer_goes_on_through_a_reload_or_with_no_worker_is_marked_as_cut(page, worker):
    gate = gated()
    page.goto("/chat")
    say(page, "Go")
    shows(page, "Go", "before")
    page.reload()
    shows(page, "Go", "before")
    gate.open.set()
    expect(button(page, "Regenerate")).to_be_visible()

    gate.open.clear()
    worker.alive = 0
    say(page, "More")
    shows(page, "Go", "before after", "More", "before")
    page.reload()
    expect(page.get_by_role("log")).to_contain_text(CUT)
    shows(page, "Go", "before after", "More", "before")


def test_a_failed_answer_is_marked_and_its_tool_is_not_repeated_unasked(page):
    runs = []

    @agenthost.agent("mailer")
    async def mailer(turn):
        async with turn.action("mail"):
            runs.append(turn.text)
        yield "Half"
        raise RuntimeError

    page.goto("/chat")
    say(page, "Go")
    expect(page.get_by_role("log")).to_contain_text(f"{CUT} A tool had already started.")
    asked = []
    page.on("dialog", lambda dialog: (asked.append(dialog.message), dialog.dismiss()))
    click(page, "Try again")
    page.reload()
    shows(page, "Go", "Half")
    assert (runs, "may do so again" in asked[0]) == (["Go"], True)


def test_a_double_click_and_a_retry_after_a_lost_reply_each_send_one_message(page):
    gate = gated()
    page.goto("/chat")
    page.get_by_label("Message").fill("Once")
    button(page, "Send").dblclick(delay=100)
    shows(page, "Once", "before")
    gate.open.set()
    expect(button(page, "Regenerate")).to_be_visible()

    # The host gets it, and the page hears nothing more, even from a read that was on its way.
    page.reload(wait_until="networkidle")
    shows(page, "Once", "before after")
    page.route("**/turns?*", lambda route: route.abort())
    page.route("**/v1/responses", lambda route: (route.fetch(), route.abort()), times=1)
    say(page, "Twice")
    with page.expect_response("**/v1/responses"):
        click(page, "Try again")
    page.unroute("**/turns?*")
    page.reload()
    shows(page, "Once", "before after", "Twice", "before after")


def test_a_refused_message_goes_back_into_the_box(page, settings):
    parrot()
    settings.AGENTHOST_MAX_BODY_BYTES = 1000
    page.goto("/chat")
    page.get_by_label("Message").fill("long " * 300)
    click(page, "Send")
    expect(page.get_by_role("alert")).to_contain_text("1000")
    expect(page.get_by_label("Message")).to_have_value("long " * 300)
    shows(page)


def test_the_page_recovers_when_the_host_comes_up(page):
    parrot()
    page.route("**/v1/**", lambda route: route.abort())
    page.goto("/chat")
    expect(page.get_by_role("alert")).to_contain_text("The host cannot be reached.")
    page.get_by_label("Message").fill("Early")
    click(page, "Send")
    page.unroute("**/v1/**")
    shows(page, "Early", "alice 1: Early")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_draft_outlasts_a_reload_and_never_reaches_another_user(page):
    parrot()
    box, name = page.get_by_label("Message"), page.get_by_label("Signed in as")
    page.goto("/chat")
    say(page, "Mine")
    shows(page, "Mine", "alice 1: Mine")
    box.fill("Private")
    page.reload()
    expect(box).to_have_value("Private")
    name.fill("Zoë 李")
    name.press("Tab")
    expect(box).to_have_value("")
    say(page, "Hers")
    shows(page, "Hers", "Zoë 李 1: Hers")
    expect(page.get_by_label("History").get_by_role("button")).to_have_text(["Hersparrot"])
    other = page.context.new_page()
    other.goto("/chat")
    expect(other.get_by_label("Signed in as")).to_have_value("Zoë 李")


def test_markdown_is_rendered_with_its_sources_and_nothing_is_fetched_or_run(page, monkeypatch):
    monkeypatch.setattr(markdown, "MAX_SECONDS", 600)

    @agenthost.agent("writer")
    async def writer(turn):
        yield "**Bold**\n\n```html\n<script>throw 1</script>\n```\n\n| a |\n|--:|\n| 1 |\n\n"
        yield "[good](https://example.com/a) [bad](javascript:alert(1)) ![pixel](https://example.com/p.png)"
        yield agenthost.Citation("https://example.com/source", "A source")
        yield agenthost.Citation("javascript:alert(1)", "No link")

    page.goto("/chat")
    say(page, "**Mine**")
    log = page.get_by_role("log")
    expect(log.get_by_role("link")).to_have_text(["good", "pixel", "A source"])
    expect(log.locator("strong")).to_have_text(["Bold"])
    expect(log.locator("pre code")).to_have_text("<script>throw 1</script>")
    expect(log.get_by_role("cell")).to_have_text("1")
    expect(log.locator("img, script")).to_have_count(0)


def test_markup_stays_text_in_every_kind_of_item(page):
    consented = []

    @agenthost.agent("mirror")
    async def mirror(turn):
        if not consented:
            consented.append(True)
            yield agenthost.ConsentRequest("https://login.example/?a='b'", MARKUP)
        elif turn.answers:
            yield f"Heard {turn.answers[0].output}"
        else:
            yield agenthost.Reasoning(MARKUP)
            yield agenthost.ToolCall(MARKUP, {"x": MARKUP}, MARKUP)
            yield agenthost.ToolCall(MARKUP, {}, error=MARKUP)
            yield MARKUP
            yield agenthost.ApprovalRequest(MARKUP, {"x": MARKUP, "id": 2**60 + 1}, description=MARKUP)
            yield agenthost.Question(MARKUP)

    markup = page.locator("main img, nav img, b")
    page.goto("/chat")
    say(page, MARKUP)
    expect(page.get_by_role("link", name=MARKUP)).to_have_attribute("href", "https://login.example/?a='b'")
    page.on("dialog", lambda dialog: dialog.accept())
    click(page, "Try again")
    page.get_by_label("Answer").fill(MARKUP)
    expect(page.get_by_label("Waiting")).to_contain_text(str(2**60 + 1))
    expect(markup).to_have_count(0)
    click(page, "Answer")
    shows(page, MARKUP, MARKUP, MARKUP, f"Heard {MARKUP}")
    expect(page.get_by_label("History")).to_contain_text(MARKUP)
    expect(markup).to_have_count(0)


def test_a_reviewed_request_can_only_be_withdrawn_and_its_end_shows_by_itself(page, alice):
    seen = payer(reviewed=["pay"])
    with ThreadPoolExecutor(1) as outside_playwright:
        log, waiting = page.get_by_role("log"), page.get_by_label("Waiting")
        page.goto("/chat")
        say(page, "5 7")
        expect(waiting.get_by_role("button")).to_have_text(["Withdraw all"] * 2)
        click(page, "Withdraw")
        expect(log).to_contain_text("denied. denied.")

        say(page, "8")
        expect(waiting.get_by_role("button")).to_have_text(["Withdraw"])
        expect(page.get_by_label("History")).to_contain_text("waiting for a reviewer")
        asked = alice.get("/conversations")["data"][0]["pending_approvals"][0]
        outside_playwright.submit(command, "approvals", "approve", asked["id"], "--reason", "Fine").result()
        expect(log).to_contain_text("Approved by a reviewer. It ran.")

        say(page, "9")
        expect(waiting).to_contain_text("9")
        outside_playwright.submit(command, "policy", "set", "--approval-seconds", 1).result()
        expect(log).to_contain_text("It expired, and did not run.")
        expect(waiting).to_be_empty()
    assert seen.paid == [8]


def test_files_go_both_ways_and_an_answer_is_rated(page, alice):
    @agenthost.agent("shouter")
    async def shouter(turn):
        yield "Here."
        yield agenthost.File("loud.txt", turn.files[0].data.upper())

    page.goto("/chat")
    files = [{"name": name, "mimeType": "text/plain", "buffer": b"hi"} for name in ("a.txt", "wrong.txt")]
    page.locator("[type=file]").set_input_files(files)
    for name in ("a.txt", "wrong.txt"):
        expect(button(page, f"Remove {name}")).to_be_visible()
    page.reload()
    with page.expect_response(lambda reply: reply.request.method == "DELETE"):
        click(page, "Remove wrong.txt")
    say(page, "Shout")
    expect(button(page, "Regenerate")).to_be_visible()
    for name, content in (("a.txt", b"hi"), ("loud.txt", b"HI")):
        with page.expect_download() as download:
            click(page, name)
        assert (download.value.suggested_filename, download.value.path().read_bytes()) == (name, content)

    click(page, "Thumbs down")
    page.get_by_label("Comment").fill("Too loud")
    click(page, "Save comment")
    expect(page.get_by_role("log")).to_contain_text("Your comment: Too loud")
    page.reload()
    expect(button(page, "Thumbs down")).to_have_attribute("aria-pressed", "true")
    [turn] = alice.get(f"/conversations/{alice.get('/conversations')['first_id']}/turns")["data"]
    assert alice.get(f"/responses/{turn['id']}/feedback")["comment"] == "Too loud"
    click(page, "Thumbs down")
    expect(button(page, "Thumbs down")).to_have_attribute("aria-pressed", "false")

    page.on("dialog", lambda dialog: dialog.accept())
    click(page, "Delete chat")
    expect(page.get_by_label("History")).to_be_empty()
    assert alice.get("/files")["data"] == []


def test_the_back_button_goes_to_the_chat_before(page):
    parrot()
    page.goto("/chat")
    for text in ("One", "Two"):
        say(page, text)
        shows(page, text, f"alice 1: {text}")
        click(page, "New chat")
    for step, text in ((page.go_back, "Two"), (page.go_back, "One"), (page.go_forward, "Two")):
        step()
        shows(page, text, f"alice 1: {text}")


def test_a_message_is_edited_an_answer_regenerated_and_the_chat_deleted(page, alice):
    turns = recall()
    page.goto("/chat")
    say(page, "One")
    say(page, "Two")
    second = '{"heard": ["One"], "count": 2}'
    expect(page.locator(".assistant").last).to_have_text(second)
    click(page, "Regenerate")
    wait_until(lambda: len(turns) == 3)
    shows(page, "One", '{"heard": [], "count": 1}', "Two", second)

    click(page, "Edit")
    expect(page.get_by_label("New text")).to_have_value("One")
    page.get_by_label("New text").fill("Uno")
    page.keyboard.press("Enter")
    shows(page, "Uno", '{"heard": [], "count": 1}')
    expect(page.get_by_label("History").get_by_role("button")).to_have_text(["Unorecall"])

    page.on("dialog", lambda dialog: dialog.accept())
    click(page, "Delete chat")
    expect(page.get_by_label("History")).to_be_empty()
    shows(page)
    assert alice.get("/conversations")["data"] == []


def test_old_chats_and_turns_are_reached_on_a_phone_and_stay_listed(browser, api, alice):
    parrot()
    for number in range(52):
        alice.http.post(
            "/responses", json={"model": "parrot", "input": f"old {number}", "conversation": "old"}
        )
    for number in range(20):
        alice.say("newer", model="parrot", conversation=f"c{number}")
    with page_in(browser, api.url, viewport={"width": 390, "height": 700}, has_touch=True) as page:
        history = page.get_by_label("History").get_by_role("button")
        page.goto("/chat")
        button(page, "Chats").click()
        click(page, "Older chats")
        expect(history.nth(5)).to_be_attached()
        click(page, "old 0")
        expect(page.get_by_label("History")).to_be_hidden()
        expect(page.locator(".assistant").last).to_be_in_viewport()
        click(page, "Show earlier")
        say(page, "new")
        expect(page.locator(".user")).to_have_text([*(f"old {number}" for number in range(52)), "new"])
        expect(page.locator(".assistant").last).to_have_text("alice 53: new")
        button(page, "Chats").click()
        expect(history).to_have_count(21)
        assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_the_focus_stays_put_and_composing_text_does_not_send_it(page):
    gate, box = gated(), page.get_by_label("Message")
    payer()
    page.goto("/chat")
    expect(box).to_be_focused()
    box.fill("Go")
    box.dispatch_event("keydown", {"key": "Enter", "isComposing": True})
    page.keyboard.type(" on\n")
    shows(page, "Go on", "before")
    expect(box).to_be_focused()
    chat = page.get_by_label("History").get_by_role("button")
    chat.focus()
    gate.open.set()
    expect(chat).to_have_text("Go ongated")
    expect(button(page, "Regenerate")).to_be_visible()
    expect(chat).to_be_focused()

    page.get_by_label("Agent").select_option("payer")
    say(page, "5 7")
    button(card(page, "5"), "Approve").press("Enter")
    shows(page, "5 7", "paid.")
    expect(box).to_be_focused()
