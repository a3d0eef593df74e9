"""Node clients as they ship, at the versions in node/package.json."""

import json
import subprocess

import pytest

from tests.clients.chat import CITIES, REPLIES
from tests.support.servers import need

pytestmark = [pytest.mark.e2e, pytest.mark.sqlite_only]


@pytest.mark.parametrize("client", ["openai", "openai-chained", "ai-sdk-openai", "ai-sdk-open-responses"])
def test_a_node_client_finishes_a_tool_chat(host, project, client):
    given = {"client": client, "baseURL": f"{host.url}/v1", "apiKey": host.key, "headers": host.headers}
    command = [need("node"), "chat.js", json.dumps({**given, "cities": CITIES})]
    result = subprocess.run(command, cwd=project, capture_output=True, encoding="utf-8", timeout=120)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout.splitlines()[-1]) == {"whole": REPLIES, "streamed": REPLIES}
