"""Spans follow the GenAI conventions, and the alert rules name metrics that the host exports."""

import asyncio
import json
import re
from datetime import timedelta

import httpx
import pytest
import yaml
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes
from opentelemetry.trace import StatusCode
from prometheus_client.parser import text_string_to_metric_families

import agenthost
from agenthost.health import metrics
from agenthost.runtime import spans
from sessions_app import clock, db
from sessions_app.models import Approval, Delivery, EndUser, Session, Webhook
from sessions_app.scopes import across_users
from tests.support.client import ok
from tests.support.database import change, rows
from tests.support.processes import ROOT
from tests.support.servers import wait_until

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"


@pytest.fixture
def started(api):
    started = []

    async def run(turn):
        yield agenthost.Usage(100, 10, cached_tokens=60, cache_write_tokens=5, reasoning_tokens=3)
        yield "private reply"
        started.append(turn.text)
        if turn.text == "fail":
            raise json.JSONDecodeError("private text", "", 0)
        if turn.text == "pay":
            yield agenthost.ApprovalRequest("pay", {})
        if turn.text == "hang":
            await asyncio.Event().wait()

    agenthost.register("shop", run, version="7", default=True)
    agenthost.register("hasty", run, time_limit=0.05)
    return started


@pytest.fixture
def span_of(monkeypatch, started):
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(spans, "tracer", provider.get_tracer("agenthost"))

    def span_of(response):
        def found():
            ended = exporter.get_finished_spans()
            return [span for span in ended if span.attributes["gen_ai.response.id"] == response["id"]]

        wait_until(found, what="the span")
        [span] = found()
        assert "private" not in span.to_json().lower()
        return span

    return span_of


@pytest.mark.sqlite_only
@pytest.mark.parametrize("background", [False, True])
def test_a_span_has_the_conventions_attributes(api, span_of, background):
    caller = api.user("private", headers={"traceparent": f"00-{TRACE}-00f067aa0ba902b7-01"})
    response = caller.say("private words", conversation="talk", background=background)

    span = span_of(response)

    assert (span.name, span.context.trace_id) == ("invoke_agent shop", int(TRACE, 16))
    assert span.status.status_code == StatusCode.UNSET
    assert dict(span.attributes) == {
        gen_ai_attributes.GEN_AI_OPERATION_NAME: "invoke_agent",
        gen_ai_attributes.GEN_AI_PROVIDER_NAME: "agenthost",
        gen_ai_attributes.GEN_AI_AGENT_NAME: "shop",
        gen_ai_attributes.GEN_AI_AGENT_VERSION: "7",
        gen_ai_attributes.GEN_AI_CONVERSATION_ID: "talk",
        gen_ai_attributes.GEN_AI_RESPONSE_ID: response["id"],
        gen_ai_attributes.GEN_AI_USAGE_INPUT_TOKENS: 100,
        gen_ai_attributes.GEN_AI_USAGE_OUTPUT_TOKENS: 10,
        gen_ai_attributes.GEN_AI_USAGE_CACHE_READ_INPUT_TOKENS: 60,
        gen_ai_attributes.GEN_AI_USAGE_CACHE_CREATION_INPUT_TOKENS: 5,
        gen_ai_attributes.GEN_AI_USAGE_REASONING_OUTPUT_TOKENS: 3,
        "agenthost.background": background,
        "agenthost.response.status": "completed",
    }


@pytest.mark.sqlite_only
def test_a_span_tells_how_a_turn_ended_badly(alice, span_of, started):
    def ending(response):
        span = span_of(response)
        told = (span.attributes.get(name) for name in ("agenthost.response.status", "error.type"))
        return *told, span.status.status_code

    cancelled = alice.say("hang", background=True)
    wait_until(lambda: started)
    ok(alice.http.post(f"/responses/{cancelled['id']}/cancel"))

    assert ending(cancelled) == ("cancelled", None, StatusCode.UNSET)
    assert span_of(cancelled).attributes["gen_ai.usage.input_tokens"] == 100
    assert ending(alice.say("fail")) == ("failed", "json.decoder.JSONDecodeError", StatusCode.ERROR)
    assert ending(alice.say("hang", model="hasty")) == ("failed", "time_limit", StatusCode.ERROR)


@pytest.mark.sqlite_only
def test_a_chain_has_one_conversation_id_and_none_names_its_user(api, span_of):
    caller = api.user("private@example.com")
    first, named = caller.say(), caller.say(conversation="chat_Private-example-com_1")

    ids = [
        span_of(one).attributes["gen_ai.conversation.id"] for one in (first, caller.say(after=first), named)
    ]

    assert ids == [rows(Session, kind="chain")[0].key] * 2 + [rows(Session, kind="conversation")[0].uid]


def scrape(api):
    families = text_string_to_metric_families(httpx.get(f"{api.url}/metrics", trust_env=False).text)
    return [sample for family in families for sample in family.samples]


@pytest.mark.sqlite_only
def test_the_alert_rules_name_only_metrics_and_labels_that_are_exported(api, alice, started):
    alice.say("fail")
    [group] = yaml.safe_load((ROOT / "deploy/alerts.yml").read_text())["groups"]
    samples, manual = scrape(api), (ROOT / "docs/deployment.md").read_text()

    for rule in group["rules"]:
        # Any word that is neither a function, an operator, a label nor a duration names a metric.
        bare = re.sub(r"by \(.*?\)|\{.*?\}|\[.*?\]", "", rule["expr"])
        named = set(re.findall(r"\b[a-z_]+\b(?! *\()", bare)) - {"and"}
        assert named and named <= {sample.name for sample in samples}, rule["alert"]
        labels = [sample.labels for sample in samples if sample.name in named]
        for label, value in re.findall(r'(\w+)="(\w+)"', rule["expr"]):
            assert value in [one.get(label) for one in labels], rule["alert"]
        for label in set(re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", rule["expr"])))) - {"job"}:
            assert all(label in one for one in labels), rule["alert"]
        assert f"`{rule['alert'].removeprefix('Agenthost')}`" in manual


def test_gauges_tell_what_waits_and_for_how_long(api, alice, started, monkeypatch):
    def gauges():
        return {sample.name.removeprefix("agenthost_"): sample.value for sample in scrape(api)}

    def ago(hours):
        return clock.now() - timedelta(hours=hours)

    for _ in range(4):
        alice.say("pay")
    own, reviewed, due, not_due = (row.id for row in rows(Approval))
    assert {value for name, value in gauges().items() if name.startswith(("waiting_", "failed_"))} == {0}

    change(Approval, {"created_at": ago(9)}, id=own)
    change(Approval, {"created_at": ago(3), "needs_reviewer": True}, id=reviewed)
    # No worker takes the decision of a workflow that has changed since.
    decided = {"needs_reviewer": True, "unused": True, "fingerprint": "changed"}
    change(Approval, decided | {"decided_at": ago(2), "due_at": ago(0)}, id=due)
    change(Approval, decided | {"decided_at": ago(9)}, id=not_due)
    [user] = rows(EndUser)
    webhook = Webhook.objects.create(tenant_id=user.tenant_id, public_id="wh", url=b"", secret=b"")
    deliveries = [
        {"due_at": ago(-1), "created_at": ago(1)},
        {"status": "delivered", "created_at": ago(9), "attempted_at": ago(1)},
        *({"status": "failed", "attempted_at": ago(hours)} for hours in (1, 25)),
    ]
    with across_users(write=True):
        for number, fields in enumerate(deliveries):
            Delivery.objects.create(
                end_user=user, tenant=webhook.tenant, webhook=webhook, public_id=number, **fields
            )

    found = gauges()
    for hours, name in enumerate(["deliveries", "decisions", "reviews"], 1):
        assert (found[f"waiting_{name}"], found[f"waiting_{name}_age_seconds"] // 3600) == (1, hours)
    assert found["failed_deliveries"] == found["database_up"] == 1

    def unavailable():
        raise db.DatabaseUnavailable("It is down.")

    monkeypatch.setattr(metrics, "_from_database", unavailable)
    assert gauges()["database_up"] == 0
