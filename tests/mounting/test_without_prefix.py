"""A project that includes the API at its root may have a /files of its own."""

import asyncio

import httpx
import pytest
from django.http import HttpResponse
from django.urls import include, path

from agenthost.handler import with_agenthost
from agenthost.runtime import turn_loop

API, OWN = path("", include("agenthost.api.urls")), path("files", HttpResponse)


async def project(scope, receive, send):
    await send({"type": "http.response.start", "status": 418})
    await send({"type": "http.response.body"})


@pytest.mark.sqlite_only
@pytest.mark.parametrize(("patterns", "status"), [((API, OWN), 403), ((OWN, API), 418)])
def test_an_upload_skips_djangos_handler_unless_it_is_the_projects(settings, monkeypatch, patterns, status):
    monkeypatch.setattr(turn_loop, "adopt_running", lambda: None)  # Other tests keep their server's loop.
    settings.ROOT_URLCONF = patterns

    async def upload():
        transport = httpx.ASGITransport(with_agenthost(project))
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
            return await client.post("/files", headers={"origin": "https://elsewhere.example"})

    assert asyncio.run(upload()).status_code == status
