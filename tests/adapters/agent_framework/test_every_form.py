"""The behaviour suite holds for every way of registering, and not only for a chat agent."""

import pytest

from tests.adapters.agent_framework.building import Wrapper, agent, chain, serve
from tests.behaviour.test_approvals import *  # noqa: F403
from tests.behaviour.test_sessions import *  # noqa: F403

pytestmark = [pytest.mark.usefixtures("subject"), pytest.mark.sqlite_only]
FORMS = {
    "responses_client": lambda build: build("responses"),
    "history_per_call": lambda build: build(require_per_service_call_history_persistence=True),
    "wrapped_agent": lambda build: Wrapper(build("responses")),
    "workflow": lambda build: chain(build("responses")),
    "factory": lambda build: lambda: chain(build()),
    "wrapped_workflow": lambda build: Wrapper(Wrapper(chain(build()).as_agent())),
}


@pytest.fixture(params=FORMS)
def subject(request, model, ledger):
    def build(api="chat", **settings):
        return agent(model, api, pay=ledger.pay, name="payer", **settings)

    serve(FORMS[request.param](build))
