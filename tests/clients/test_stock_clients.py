"""Stock clients keep state, answer approvals and cause an effect once, with only the manual's settings."""

from contextlib import ExitStack, nullcontext
from uuid import uuid4

import pytest

from tests.clients import stock
from tests.clients.programs import heavy
from tests.clients.shop import open_shop

pytestmark = [pytest.mark.e2e, pytest.mark.sqlite_only]
WAYS = {"whole": False, "streamed": True}


def case(name, *words, **options):
    return pytest.param((name, options), id="-".join([name, *words]), marks=[] if name == "ai_sdk" else heavy)


CODEX = [case("codex"), case("codex", "websocket", websocket=True)]
AI_SDK = [
    case("ai_sdk", provider, way, provider=provider, streamed=streamed)
    for provider in ("responses", "chat", "open-responses")
    for way, streamed in WAYS.items()
]
LITELLM = [
    case("litellm", route, way, route=route, streamed=streamed)
    for route in ("chat", "responses", "bridge")
    for way, streamed in WAYS.items()
]
ALL = [
    *CODEX,
    case("llm", "chat", responses=False),
    case("llm", "responses", responses=True),
    *LITELLM,
    *AI_SDK,
]


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with open_shop(tmp_path_factory.mktemp("shop")) as opened:
        yield opened


@pytest.fixture(scope="module")
def proxy(shop, tmp_path_factory):
    with stock.litellm_proxy(shop, tmp_path_factory.mktemp("litellm")) as url:
        yield url


@pytest.fixture
def user():
    return f"user-{uuid4().hex[:8]}"


@pytest.fixture
def chat(client, shop, user, request, tmp_path_factory):
    """Opens a new chat with an agent."""
    name, options = client

    def start(agent):
        if name == "litellm":
            place = [request.getfixturevalue("proxy")]
        elif name == "ai_sdk":
            place = [shop, request.getfixturevalue("project")]
        else:
            place = [shop, tmp_path_factory.mktemp(name)]
        return chats.enter_context(getattr(stock, name)(*place, user, agent, **options))

    with ExitStack() as chats:
        yield start


@pytest.mark.parametrize("agent", ["echo", "wordy"])
@pytest.mark.parametrize("client", ALL)
def test_a_chat_keeps_its_state(chat, agent):
    say = chat(agent)
    for number, text in enumerate(["one", "two", "three"], 1):
        assert f"Turn {number}: {text}" in say(text)


@pytest.mark.parametrize("client", ALL)
def test_a_chat_keeps_its_state_across_replies_with_files(chat, client):
    say = chat("filing")
    assert "Turn 1: one" in say("one")
    assert "report.pdf" in say("two") or client[1].get("provider") == "responses"  # It has them as sources.
    assert "Turn 3: three" in say("three")


@pytest.mark.parametrize("client", ALL)
def test_a_refund_is_approved_and_paid_once(chat, shop, user):
    say = chat("till")
    assert "pay_refund" in say("Refund 40")
    assert shop.effects(user) == []
    assert "The refund of 40 was paid." in say("approve")
    assert "was paid" not in say("approve")
    assert shop.effects(user) == ["pay_refund"]


@pytest.mark.parametrize("client", ALL)
def test_a_failed_turns_tool_runs_once_and_the_chat_goes_on(chat, client, shop, user):
    say = chat("crashing")
    say("Hello")
    # This one ends a failed stream as if it had finished.
    is_silent = client == ("litellm", {"route": "bridge", "streamed": True})
    with nullcontext() if is_silent else pytest.raises(stock.Failed):
        say("Ship it")
    assert "Turn 2." in say("What happened?")
    assert shop.effects(user) == ["ship"]


@pytest.mark.parametrize("client", [one for one in ALL if one.values[0][1].get("provider") != "responses"])
def test_the_next_message_answers_a_question(chat):
    say = chat("curious")
    assert "Which size?" in say("A shirt")
    assert "Noted large." in say("large")


@pytest.mark.parametrize("client", AI_SDK)
def test_regenerating_after_an_approval_does_not_pay_again(chat, shop, user):
    say = chat("till")
    say("Refund 40")
    for line in ("approve", "/regenerate", "/regenerate"):
        assert "The refund of 40 was paid." in say(line)
    assert "refund of 7" in say("Refund 7")
    assert shop.effects(user) == ["pay_refund"]


@pytest.mark.parametrize("client", CODEX)
def test_a_chat_keeps_its_state_across_the_clients_own_tools(chat):
    say = chat("shell")
    assert "Turn 2: hello" in say("one")
    assert "Turn 4: hello" in say("two")


@pytest.mark.parametrize("client", CODEX)
def test_the_notes_that_codex_adds_do_not_hide_an_approval(chat, shop, user, tmp_path):
    say = chat("till")
    say("Refund 40")
    assert "The refund of 40 was paid." in say(
        "approve", "--sandbox", "workspace-write", "--add-dir", tmp_path
    )
    assert shop.effects(user) == ["pay_refund"]
