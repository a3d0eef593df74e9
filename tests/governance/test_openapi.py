import os
import re
from collections import Counter
from contextlib import suppress

import httpx
import pytest
import schemathesis
from drf_spectacular.drainage import GENERATOR_STATS
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from hypothesis.errors import Unsatisfiable
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import content_type_conformance, response_schema_conformance

from agenthost.api.urls import router as api_router
from agenthost.governance import policy, prices
from agenthost.governance.erasure import erase_session
from agenthost.models import Erasure
from agenthost.openapi.document import document
from agenthost.ops.urls import router as ops_router
from sessions_app.models import Session
from tests.governance.people import BY, leave_traces, tenant
from tests.support import agents
from tests.support.browser import browser_page
from tests.support.database import new_key, rows
from tests.support.routes import served
from tests.support.webhooks import past_delivery

METHODS = ("get", "post", "put", "patch", "delete")
DESCRIBED = [
    (method, path) for path, item in document()["paths"].items() for method in METHODS if method in item
]
EXAMPLES = int(os.environ.get("AGENTHOST_TEST_EXAMPLES", "15"))
SHORT_EXAMPLES = 6


def test_every_route_is_described_and_no_other():
    turns = [("POST", "responses"), ("POST", "chat/completions")]
    routes = [(method, f"/v1/{route}") for method, route in [*turns, *served(api_router)]]
    routes += [(method, f"/ops/v1/{route}") for method, route in served(ops_router)]

    assert {(method.lower(), re.sub(r"<(\w+)>", r"{\1}", route)) for method, route in routes} == set(
        DESCRIBED
    )
    assert list(document()["components"]["schemas"]["Policy"]["properties"]) == list(policy.KEYS)


def test_drf_spectacular_has_no_complaint(capsys):
    GENERATOR_STATS.reset()
    document.__wrapped__()

    assert capsys.readouterr().err == ""


def test_the_description_is_valid_openapi(api):
    described = httpx.get(f"{api.url}/docs/openapi.json", trust_env=False).json()

    schemathesis.openapi.from_dict(described).validate()
    assert described["servers"] == [{"url": "/"}]


@pytest.mark.e2e
@pytest.mark.sqlite_only
def test_the_docs_page_runs_its_example_as_the_user_that_it_remembers(api):
    turns = agents.recall("not-the-default")
    agents.payer()

    with browser_page(api.url) as page:
        page.goto("/docs/")
        page.get_by_role("button", name="Authorize").click()
        for scheme, value in (("UserId", "carol"), ("OperatorKey", "a secret")):
            form = page.locator(".auth-container", has_text=scheme)
            form.get_by_role("textbox").fill(value)
            form.get_by_role("button", name="Apply credentials").click()
        page.reload()
        assert page.evaluate("Object.values(localStorage)") == ["carol"]
        page.get_by_text("Run a turn").click()
        page.get_by_role("button", name="Try it out").click()
        page.get_by_role("button", name="Execute").click()
        page.locator(".live-responses-table").get_by_text('"completed"').first.wait_for()

        assert page.locator(".opblock").count() == len(DESCRIBED)
        assert page.locator(".errors-wrapper").count() == 0
    assert [turn.user_id for turn in turns] == ["carol"]


def real_ids(api, key):
    """Ids that exist, so that generated requests get past the first look-up."""
    agents.recall()
    owner, caller = leave_traces(api, "carol", key=key), api.user("carol", key=key)
    erase_session(owner, rows(Session)[0].id, **BY)
    agents.gated()
    delivery = past_delivery(owner, removed=False)
    return {
        "webhook_id": delivery.webhook.public_id,
        "event_id": delivery.public_id,
        "user_id": "carol",
        "model": "recall",
        "agent": "recall",
        "conversation_id": "talk",
        "item_id": caller.get("/conversations/talk/items")["first_id"],
        "response_id": caller.say(background=True)["id"],
        "file_id": caller.get("/files")["first_id"],
        "session_id": rows(Session)[-1].id,
        "erasure_id": rows(Erasure)[0].public_id,
    }


@pytest.mark.parametrize(("method", "path"), DESCRIBED)
@pytest.mark.slow
@pytest.mark.postgresql_only  # The stricter of the two about what a value may hold.
def test_generated_requests_get_no_server_error_and_answers_match_the_description(
    api, is_short, method, path
):
    key = new_key("acme")
    ids = real_ids(api, key)
    if path.endswith("/cancel"):
        ids["response_id"] = api.user("carol", key=key).say(model="gated", background=True)["id"]
    if path.endswith("/undo"):
        ids["turn_id"] = api.user("carol", key=key).say(model="recall", conversation="undone")["id"]
        ids["conversation_id"] = "undone"
    if path.endswith("}/feedback"):
        api.user("carol", key=key).http.post(
            f"/responses/{ids['response_id']}/feedback", json={"rating": "up"}
        )
    if "{approval_id}" in path:
        agents.payer(reviewed=["pay"])
        ids["approval_id"] = api.user("carol", key=key).say("5", model="payer")["output"][0]["id"]
    token = new_key("acme", operator=True) if path.startswith("/ops/") else key
    operation = schemathesis.openapi.from_dict(document())[path][method]
    known = {name: value for name, value in ids.items() if f"{{{name}}}" in path}
    statuses = Counter()
    if "/prices/" in path:
        known["agent"] = prices.set_price(tenant("acme"), "recall", "1", "2", **BY).agent

    def send(mode, data, real):
        case = data.draw(operation.as_strategy(generation_mode=mode))
        if real and known:
            case.path_parameters = {**case.path_parameters, **known}
        if real and path.endswith("/compact") and isinstance(case.body, dict):
            case.body = {"input": "hi", **case.body, "model": ids["model"]}
        if real and path.endswith("}/feedback") and isinstance(case.body, dict):
            case.body = {name: value for name, value in case.body.items() if name in ("rating", "comment")}
        if real and path.endswith("/rename"):
            case.path_parameters, case.query = {"agent": "hoarder"}, {**(case.query or {}), "to": "keeper"}
        if real and (method, path) == ("post", "/ops/v1/webhooks"):
            case.body = {"url": "http://127.0.0.1/hook"}
        if real and (method, path) == ("post", "/v1/files"):
            case.body = {"file": b"text", "purpose": "user_data"}
        if real and "confirm" in (case.query or ()):
            case.query["confirm"] = "acme"
        if real and path.endswith("/approve"):
            case.query = {"reviewer": "Rita", "reason": "Checked"}
        reply = case.call(api.url, headers={"authorization": f"Bearer {token}", "x-agent-user-id": "carol"})
        statuses[reply.status_code] += 1
        case.validate_response(
            reply, checks=[not_a_server_error, content_type_conformance, response_schema_conformance]
        )

    def fuzz(mode, examples):
        @settings(max_examples=examples, suppress_health_check=list(HealthCheck), phases=[Phase.generate])
        @given(data=st.data(), real=st.booleans())
        def cases(data, real):
            send(mode, data, real)

        cases()

    examples = SHORT_EXAMPLES if is_short else EXAMPLES
    fuzz(GenerationMode.POSITIVE, examples)
    if not statuses[200]:
        fuzz(GenerationMode.POSITIVE, 4 * EXAMPLES)
    with suppress(Unsatisfiable):  # Some operations have nothing that could be invalid.
        fuzz(GenerationMode.NEGATIVE, examples)
    assert statuses[200]
