import pytest

from tests.privacy.conftest import direct, ledger  # noqa: F401


@pytest.fixture(autouse=True)
def chat_header(settings):
    settings.AGENTHOST_CHAT_HEADER = "X-Chat"


@pytest.fixture
def turns(api):
    """The default agent counts its turns. The words "secret" and "look" make chats differ out of sight."""
    import agenthost

    seen = []

    @agenthost.agent("counter", default=True)
    async def counter(turn):
        seen.append(turn)
        turn.state["count"] = turn.state.get("count", 0) + 1
        if turn.text == "secret":
            turn.state["secret"] = turn.response_id
        if turn.text == "checkpoint":
            await turn.checkpoints.save(turn.response_id)
        if turn.text == "look":
            yield agenthost.ToolCall("look", {}, turn.response_id)
        if turn.text == "fail":
            yield "I was"
            raise RuntimeError
        yield "Turn"
        yield agenthost.MessageBreak()
        yield f"#{turn.state['count']}"

    return seen
