import sys

import pytest

from tests.support.client import decide, text
from tests.support.processes import Process
from tests.support.servers import free_port, listening, wait_until
from tests.toolboxes.server import CALL_HEADER

EXAMPLE = "examples/toolbox_agent.py"


@pytest.mark.e2e
@pytest.mark.sqlite_only
def test_the_example_searches_and_orders_from_its_own_server(deployment, tmp_path):
    port = free_port()
    deployment.env["SHOP_URL"] = f"http://127.0.0.1:{port}/mcp"
    deployment.processes.append(Process([sys.executable, EXAMPLE], deployment.env, tmp_path / "shop.log"))
    alice = deployment.serve(EXAMPLE).user("alice")
    wait_until(lambda: listening(port), what="the MCP server")
    assert text(alice.say("tea")) == "We have green tea and teapot."
    asked = alice.say("order teapot")
    assert text(alice.say(decide(asked), after=asked)) == "Ordered: teapot."


@pytest.mark.e2e
@pytest.mark.sqlite_only
def test_a_celery_worker_sends_each_turns_own_call_id(deployment, shop):
    server = deployment.serve(EXAMPLE, worker=True, SHOP_URL=shop.url, SHOP_TOKEN="secret")
    users = {f"call-{n}": server.user(f"person-{n}", headers={CALL_HEADER: f"call-{n}"}) for n in range(50)}
    started = {call_id: user.say(call_id, background=True) for call_id, user in users.items()}
    for call_id, user in users.items():
        assert text(user.wait(started[call_id])) == f"search {call_id} done"
    arrived = {seen.body["params"]["arguments"]["query"]: seen.call_id for seen in shop.seen("tools/call")}
    assert arrived == {call_id: call_id for call_id in users}
    assert {seen.headers["authorization"] for seen in shop.requests} == {"Bearer secret"}
