"""What the suite's user does and sees, whichever way an agent asks for approval."""

import json

from tests.support import client


def user(text):
    return {"role": "user", "content": text}


def shown(response):
    """What the model was shown, which the scripted one replies with."""
    assert response["status"] == "completed", response["error"]
    return json.loads(client.text(response))


def heard(response):
    return shown(response)["heard"]


def pauses(response):
    return client.items(response, "mcp_approval_request") + client.items(response, "function_call")


def decide(response, approve=True):
    assert pauses(response), response
    return client.decide(response, approve) + client.answer(response, "approve" if approve else "deny")
