"""A person with data in every place that can hold some, and ways to look at it."""

import io
import json
import zipfile
from datetime import timedelta

from django.apps import apps
from django.core.management import call_command

import agenthost
from agenthost.agents import registry
from agenthost.governance.export import export_user
from agenthost.runtime import unstored
from sessions_app import codec
from sessions_app.models import AuditEntry, EndUser, FileUse, FormerMetadata, Session, SpentKey, Tenant, Turn
from sessions_app.scopes import transaction_of
from tests.support.client import decide, ok
from tests.support.database import rows
from tests.support.files import stored_file
from tests.support.webhooks import past_delivery

BY = {"actor": "test", "reason": "Ticket 1"}
PLACES = (
    "input", "output", "state", "memory-key", "memory", "checkpoint", "arguments", "ref", "result",
    "instructions", "exception", "metadata", "posted", "call", "former-metadata", "label", "prompt",
    "held-request", "held-input", "held-output", "held-exception", "file", "file-name",
    "step-instructions", "step-error", "comment",
)  # fmt: skip


def hoarder():
    """Registers an agent that leaves `{user}-{place}` wherever an agent can."""

    @agenthost.agent("hoarder")
    async def run(turn):
        who = turn.user_id
        if turn.text == "fail":
            raise RuntimeError(f"{who}-exception")
        turn.state["note"] = f"{who}-state"
        await turn.memory.put(f"{who}-memory-key", f"{who}-memory")
        await turn.checkpoints.save({"note": f"{who}-checkpoint"}, label=f"{who}-label")
        turn.model_call("model", instructions=f"{who}-step-instructions").end(error=f"{who}-step-error")
        yield agenthost.Usage(3, 4)
        yield f"{who}-output"
        for decision in turn.approvals:
            yield agenthost.ToolCall("pay", decision.arguments, f"{who}-result")
        if turn.text == "pay":
            yield agenthost.ApprovalRequest("pay", {"to": f"{who}-arguments"}, ref=f"{who}-ref")


def leave_traces(api, who, **options):
    """Fill every one of PLACES, over two sessions and five turns, and return the owner."""
    if "hoarder" not in registry.agents:
        hoarder()
    caller = api.user(who, headers={"x-agent-foundry-call-id": f"{who}-call"}, **options)
    paused = caller.say("pay", model="hoarder", instructions=f"{who}-instructions")
    caller.wait(caller.say(decide(paused), after=paused, background=True))
    caller.say(f"{who}-input", model="hoarder", conversation="talk", instructions=f"{who}-prompt " * 300)
    failed = caller.say("fail", model="hoarder", conversation="talk")
    ok(
        caller.http.post(
            f"/responses/{failed['id']}/feedback", json={"rating": "down", "comment": f"{who}-comment"}
        )
    )
    ok(caller.http.post("/conversations/talk", json={"metadata": {"note": f"{who}-metadata"}}))
    posted = {"role": "user", "content": f"{who}-posted"}
    ok(caller.http.post("/conversations/talk/items", json={"items": [posted]}))
    owner = rows(EndUser, user_id=who)[-1].as_owner()
    # Only a hold leaves these, and most tests need a user who is not held.
    with transaction_of(owner):
        former = json.dumps({"note": f"{who}-former-metadata"}).encode()
        session = Session.objects.of(owner).get(key="talk")
        row = FormerMetadata(end_user_id=owner.id, session=session)
        row.metadata = codec.stored(owner, row, "metadata", former)
        row.save()
        SpentKey(end_user_id=owner.id, digest="0" * 32, until=session.created_at + timedelta(days=1)).save()
        request, *said = ({"note": f"{who}-held-{part}"} for part in ("request", "input", "output"))
        held = unstored.Content(request, said[:1], said[1:], f"{who}-held-exception")
        unstored.keep_for_hold(owner, Turn.objects.of(owner).filter(session=session).earliest("id"), held)
    past_delivery(owner)
    file = stored_file(owner, f"{who}-file-name.txt", f"{who}-file".encode())
    with transaction_of(owner):
        turn = Turn.objects.of(owner).earliest("id")
        FileUse(end_user_id=owner.id, file_id=file.id, session_id=turn.session_id, turn_id=turn.id).save()
    return owner


def owner_of(user_id, tenant="default"):
    [user] = rows(EndUser, user_id=user_id, tenant__name=tenant)
    return user.as_owner()


def tenant(name="default"):
    return Tenant.objects.get(name=name)


def models_with_user_data():
    """EndUser, and every model that points at it, however indirectly."""
    found = {EndUser}
    models = apps.get_models(include_auto_created=True)
    while more := {m for m in models if any(f.related_model in found for f in m._meta.fields)} - found:
        found |= more
    return sorted(found, key=lambda model: model._meta.label)


def census(owner):
    """How many rows each of those models holds on the owner."""
    return {
        model.__name__: len(rows(model, **{"id" if model is EndUser else "end_user_id": owner.id}))
        for model in models_with_user_data()
    }


def unzipped(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        assert len(set(archive.namelist())) == len(archive.namelist())
        members = {name: archive.read(name) for name in archive.namelist()}
    return {
        name: json.loads(body) if name.endswith(".json") else body.decode() for name, body in members.items()
    }


def exported(owner):
    return unzipped(b"".join(export_user(owner, actor="test")))


def actions():
    return list(AuditEntry.objects.order_by("id").values_list("action", flat=True))


def command(*arguments):
    """Run a command in this process, and return its standard output."""
    output = io.StringIO()
    call_command(*map(str, arguments), stdout=output, stderr=io.StringIO())
    return output.getvalue()
