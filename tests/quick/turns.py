"""Turns through the real admission and commit, with no agent between the two."""

import agenthost
from agenthost.agents import registry
from agenthost.agents.adapter import Inspection
from agenthost.agents.fields import FIELDS
from agenthost.protocol.events import EventWriter
from agenthost.protocol.request import parse_request
from agenthost.runtime import admission, commit, stored
from sessions_app.scopes import atomic


def start(user="alice", text="Hello", tenant="default", **request):
    if "plain" not in registry.agents:
        agenthost.register("plain", lambda turn: "")
    identity, wanted = (
        agenthost.Identity(tenant=tenant, user_id=user),
        parse_request({"input": text, **request}),
    )
    with atomic():
        return admission.admit(identity, registry.agents["plain"], Inspection(applies=FIELDS), wanted, {})


def end(admitted, reply="Hi", state=b"{}", pauses=()):
    writer = EventWriter(None)
    writer.piece("message", reply)
    writer.close_item()
    response = stored.bare_response(admitted.turn, admitted.echo) | {
        "status": "completed",
        "output": writer.output,
    }
    inheritance = commit.Inheritance(
        state=state,
        checkpoint=None,
        waiting=[],
        pauses=list(pauses),
        fingerprint="",
        notes={},
        history_bytes=admitted.history_bytes,
    )
    with atomic():
        commit.finish(
            admitted.owner, admitted.turn, commit.Ending(response=response, inheritance=inheritance)
        )
    return admitted


def say(user="alice", text="Hello", **request):
    return end(start(user, text, **request))
