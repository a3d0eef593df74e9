"""The standalone service's own accounts stand for a project's. This file imports Django's models late."""

import json

import pytest


@pytest.fixture(autouse=True)
def by_sign_in(api, settings):
    import agenthost

    agenthost.register("whoami", lambda turn: json.dumps([turn.user_id, len(turn.history)]), default=True)
    settings.AGENTHOST_MODE, settings.AGENTHOST_IDENTITY = "hosted", "django,api_key"


@pytest.fixture
def ann():
    from tests.accounts.browsers import customer

    return customer("ann")
