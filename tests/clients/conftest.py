"""A host for the libraries, with an API key and a user header, and the Node packages."""

import subprocess
from pathlib import Path
from shutil import copytree

import pytest

import agenthost
from agenthost.protocol.items import is_user_message, text_of
from tests.support.servers import need


@pytest.fixture
def host(api, settings):
    """A caller of the agent "weather", whose replies hold every kind of item that clients must get past."""
    from sessions_app.models import Tenant
    from sessions_app.stores import keys

    @agenthost.agent("weather")
    async def weather(turn):
        everything = [*turn.history, *turn.input]
        cities = [text_of(item) for item in everything if is_user_message(item)]
        reports = [text_of(item) for item in everything if item["type"] == "function_call_output"]
        yield agenthost.Reasoning("Thinking.")
        if len(reports) < len(cities):
            yield agenthost.ToolCall("locate", {"city": cities[-1]}, "On the map.")
            yield agenthost.ToolCall("radar", {}, error="Out of order.")
            yield agenthost.FunctionCall(turn.tools[0]["name"], {"city": cities[-1]})
        else:
            for piece in (f"{turn.user_id} asked for ", " and ".join(cities), ": ", ", ".join(reports)):
                yield piece
        yield agenthost.Usage(3, 4)

    settings.AGENTHOST_IDENTITY = "api_key"
    return api.user("alice", key=keys.create(Tenant.objects.create(name="acme"), actor="test"))


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    """A folder of its own, so that parallel test processes do not install over each other."""
    folder = copytree(Path(__file__).parent / "node", tmp_path_factory.mktemp("node"), dirs_exist_ok=True)
    flags = ["--no-package-lock", "--ignore-scripts", "--no-audit", "--no-fund", "--prefer-offline"]
    subprocess.run([need("npm"), "install", *flags], cwd=folder, check=True)
    return folder
