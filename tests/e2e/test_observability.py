"""Metrics, logs and spans of real processes."""

import json

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.database import new_key
from tests.support.servers import wait_until

pytestmark = [pytest.mark.e2e, pytest.mark.sqlite_only]
TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


@pytest.fixture
def hosted(site, settings):
    site.env |= {"AGENTHOST_MODE": "hosted", "AGENTHOST_SECRET_KEY": settings.SECRET_KEY}
    return site


def test_metrics_add_up_across_processes_and_need_their_token(hosted, steps):
    server, key = hosted.serve("--workers", "2", worker=True, AGENTHOST_METRICS_TOKEN="token"), new_key()
    steps.go()
    for number in range(20):
        caller = server.user(f"private-{number}", key=key)
        caller.wait(caller.say(str(steps), background=number % 4 == 0))

    def scrape():
        page = httpx.get(f"{server.url}/metrics", headers={"authorization": "Bearer token"}).text
        assert "private" not in page
        families = text_string_to_metric_families(page)
        return {(one.name, *one.labels.values()): one.value for family in families for one in family.samples}

    wait_until(lambda: scrape().get(("agenthost_first_token_seconds_count", "steps")) == 20)
    for found in (scrape() for _ in range(6)):
        assert found["agenthost_turns_total", "steps", "completed"] == 20
        assert found["agenthost_turn_seconds_count", "steps"] == 20
        assert found["agenthost_tokens_total", "steps", "output"] == 80
        assert found["agenthost_queue_age_seconds",] == found["agenthost_running_turns",] == 0
    for headers in ({}, {"authorization": f"Bearer {key}"}):
        assert httpx.get(f"{server.url}/metrics", headers=headers).status_code == 401


def test_logs_and_spans_follow_a_request_into_the_worker_and_hold_no_content(hosted, tmp_path):
    spans = tmp_path / "spans"
    worker, server = hosted.worker(SPANS_FILE=str(spans)), hosted.serve()
    ids = {"x-request-id": "r-1", "x-agent-foundry-call-id": "c-1", "traceparent": f"00-{TRACE}-{PARENT}-01"}
    caller = server.user("private-user", key=new_key(), headers=ids)

    caller.say("private words", model="leaky")
    response = caller.wait(caller.say("private words", model="leaky", background=True))
    wait_until(lambda: "Turn of leaky" in worker.log and spans.read_text())

    failure, ending = map(json.loads, worker.log.splitlines())
    for line in (failure, ending):
        assert (line["request_id"], line["call_id"], line["response_id"]) == ("r-1", "c-1", response["id"])
    assert failure["exception"] == "ValueError"
    span = json.loads(spans.read_text())
    assert (span["context"]["trace_id"], span["parent_id"]) == (f"0x{TRACE}", f"0x{PARENT}")
    assert span["status"]["status_code"] == "ERROR"
    assert "private" not in worker.log + server.log + spans.read_text()
