"""Runs a scenario in its framework and then through the host, and compares the two.

A framework's direct runner is a class. It is made with `(build, options)`, where `build()` gives a new agent,
and `await runner.turn(step)` gives a `Got`. It keeps history in the framework's own documented way.
"""

import json
from dataclasses import dataclass, field

from django.test import override_settings

import agenthost
from agenthost.agents import lifetimes, registry
from tests.differential.scenario import WAYS, Decide, Got, Say, Stage
from tests.support.client import answer, decide, items
from tests.support.database import forget_process_state
from tests.support.model_replies import Fail
from tests.support.model_server import ModelServer

# The host streams, and keeps the service from storing. The rest is compared as the conversation.
_NOT_SETTINGS = {"stream", "stream_options", "store", "include", "messages", "input"}


@dataclass
class Record:
    """One entry for each turn: the model's requests, the tools that ran, and what the user got."""

    requests: list = field(default_factory=list)
    ran: list = field(default_factory=list)
    got: list = field(default_factory=list)
    # The host's Response objects, which a direct run lacks.
    responses: list = field(default_factory=list)


def compare(api, scenario, runner):
    def unscripted(request):
        return Fail(message="The scenario has no reply for this request.")

    with ModelServer(scenario.script or unscripted, strict=True) as model:
        stage = Stage(model.url)
        direct = runner(lambda: scenario.build(stage), scenario.options)
        expected = _play(scenario, model, stage, lambda step: api.call(direct.turn(step)))
        scenario.check(expected)
        for way in WAYS:
            hosted = Hosted(api, way, lambda: scenario.build(stage), scenario.options)
            record = _play(scenario, model, stage, hosted.turn)
            record.responses = hosted.responses
            found, wanted = (_comparable(one, scenario, way) for one in (record, expected))
            if way in scenario.differs:
                assert found != wanted, f"By {way} there is no difference any more."
                for its, own in zip(record.got, expected.got, strict=True):
                    assert its.status != "failed" or own.status == "failed", f"By {way}, a turn failed."
                continue
            for number, (its, own) in enumerate(zip(found, wanted, strict=True), 1):
                for aspect in own:
                    where = f"By {way}, turn {number}, {aspect}"
                    assert its[aspect] == own[aspect], (
                        f"{where}\nhosted: {its[aspect]}\ndirect: {own[aspect]}"
                    )
            if way != "unmatched":
                scenario.check(record)


class Hosted:
    """A client of the host. Before each turn, the agent is closed and built anew, as by a restart."""

    def __init__(self, api, way, build, options):
        self.api, self.way, self.build, self.options = api, way, build, options
        self.user, self.responses, self.history, self.parent = api.user(way), [], [], None

    def turn(self, step):
        self.api.call(lifetimes.close_all())
        registry.agents.clear()
        forget_process_state()
        agenthost.register("subject", self.build(), default=True, **self.options)
        new = self._input(step)
        if self.way == "chain":
            events = self.user.stream(new, previous_response_id=self.parent, **step.request)
            response = events[-1]["response"]
        elif self.way == "conversation":
            response = self.user.say(new, conversation="chat", **step.request)
        else:
            self.user.http.headers["x-chat"] = str(len(self.responses) if self.way == "unmatched" else 0)
            with override_settings(AGENTHOST_CHAT_HEADER="x-chat"):
                response = self.user.say(self.history + new, **step.request)
        assert self.user.get(f"/responses/{response['id']}")["output"] == response["output"]
        self.responses.append(response)
        if response["status"] != "failed":
            self.history, self.parent = self.history + new + response["output"], response["id"]
        return got_from(response)

    def _input(self, step):
        if isinstance(step, Say):
            return [{"role": "user", "content": step.given}]
        last = next(one for one in reversed(self.responses) if one["status"] != "failed")
        if not isinstance(step, Decide):
            return answer(last, step.given)
        asked = decide(last)
        verdicts = step.given if isinstance(step.given, list) else [step.given] * len(asked)
        return [one | {"approve": verdict} for one, verdict in zip(asked, verdicts, strict=True)]


def got_from(response):
    if response["status"] == "failed":
        return Got(status="failed")
    said = {"commentary": [], None: []}
    for message in items(response, "message"):
        said[message.get("phase")] += message["content"]
    asked = items(response, "mcp_approval_request")
    return Got(
        text="".join(part["text"] for part in said[None]),
        status=response["status"],
        approvals=[(one["name"], json.loads(one["arguments"])) for one in asked],
        questions=len(items(response, "function_call")),
        sources=[source["url"] for part in said[None] for source in part["annotations"] if "url" in source],
        commentary="".join(part["text"] for part in said["commentary"]),
    )


def _play(scenario, model, stage, turn):
    record = Record()
    for step in scenario.steps:
        model.requests.clear()
        stage.ran.clear()
        model.queue(*step.replies)
        record.got.append(turn(step))
        assert not model.faults, f"{model.faults[0]}\n{model.requests[-1].body}"
        model.forget_queued()
        record.requests.append(list(model.requests))
        record.ran.append(sorted(stage.ran, key=repr))  # The tools of one reply run at once, in any order.
    return record


def _comparable(record, scenario, way):
    arranged = (lambda values: sorted(values, key=repr)) if scenario.unordered else list
    return [
        {
            "the tools that ran": ran,
            "what the model was shown": arranged(_shown(request, way) for request in requests),
            "the model's settings": arranged(map(_settings, requests)),
            "what the user got": got,
        }
        for requests, ran, got in zip(record.requests, record.ran, record.got, strict=True)
    ]


def _shown(request, way):
    """Calls are numbered, since their ids differ. A client's copy of reasoning has no signature to show."""
    entries = [one for one in request.conversation() if way != "unmatched" or one.role != "reasoning"]
    numbers = {one.call_id: number for number, one in enumerate(entries) if one.role == "call"}
    return [(one.role, one.text, numbers.get(one.call_id), one.rest) for one in entries]


def _settings(request):
    return {key: value for key, value in sorted(request.body.items()) if key not in _NOT_SETTINGS}
