"""Every kind of agent is given a user's files, forgets a deleted one, and can give the user one."""

import json

import pytest

import agenthost
from tests.behaviour import kinds
from tests.behaviour.steps import decide
from tests.support.client import text
from tests.support.database import everything_stored
from tests.support.model_replies import Call
from tests.support.turn_files import PDF, PNG, delete, downloads, encoded, upload, with_files


def files_shown(model):
    return [file for one in model.requests[-1].conversation() if one.role == "user" for file in one.rest]


@pytest.mark.usefixtures("subject")
def test_an_uploaded_file(alice, model):
    ids = upload(alice), upload(alice, "bicycle.png", PNG)
    first = alice.say([with_files("Look.", *ids)])
    assert files_shown(model) == [encoded(PDF), encoded(PNG)]

    assert alice.wait(alice.say("And now?", after=first, background=True))["status"] == "completed"
    assert files_shown(model) == [encoded(PDF), encoded(PNG)]
    assert not any(one in json.dumps(request.body) for one in ids for request in model.requests)


@pytest.mark.usefixtures("subject")
def test_a_deleted_file(alice, model):
    file, image = upload(alice), upload(alice, "bicycle.png", PNG)
    for said in ("one", [with_files("two", file, image)], "three"):
        alice.say(said, conversation="c")

    delete(alice, file)

    assert encoded(PDF).encode() not in everything_stored()
    assert alice.say("four", conversation="c")["status"] == "completed"
    assert files_shown(model) == [encoded(PNG)]
    heard = "".join("".join(model.requests[-1].heard).split())
    assert heard == "onetwo[Thisfilehasbeendeleted.]threefour"


def test_a_tools_file(alice, kind, model):
    def report(month: str) -> agenthost.File:
        """Make a report."""
        return agenthost.File(f"{month}.pdf", PDF, "application/pdf")

    kinds.load(kind).register("subject", model.url, report, default=True)
    model.queue(Call("report", {"month": "may"}), "Here it is.")
    paused = alice.say()
    response = alice.say(decide(paused), after=paused)

    assert (text(response), downloads(alice, response)) == ("Here it is.", [("may.pdf", PDF)])
    assert [item["type"] for item in response["output"]] == ["mcp_call", "message"]
    assert downloads(alice, alice.say("Thanks.", after=response)) == []
    [result] = model.requests[-1].results
    assert "may.pdf" in result
    assert "figures" not in result
    assert encoded(PDF).encode() not in everything_stored()
