"""The AI SDK shows a consent link, on its default settings, and the chat goes on after it."""

import json
import subprocess

import pytest

from tests.support import agents
from tests.support.servers import need

pytestmark = [pytest.mark.e2e, pytest.mark.sqlite_only]


@pytest.mark.parametrize("provider", ["responses", "open-responses", "chat"])
def test_the_ai_sdk_shows_a_consent_link(host, project, provider):
    agents.consenting()
    given = {"provider": provider, "agent": "consenting", "baseURL": f"{host.url}/v1", "apiKey": host.key}
    command = [need("node"), "consent.js", json.dumps({**given, "headers": host.headers})]

    result = subprocess.run(command, cwd=project, capture_output=True, encoding="utf-8", timeout=120)

    assert result.returncode == 0, result.stderr
    replies = json.loads(result.stdout.splitlines()[-1])
    assert [(agents.CONSENT_LINK in first, second) for first, second in replies] == [(True, "Welcome.")] * 2
