import pytest

import agenthost
from agenthost.agents import registry
from tests.adapters.openai_agents import building as sdk
from tests.adapters.pydantic_ai import building as pydantic
from tests.behaviour.conftest import ledger, model  # noqa: F401


@pytest.fixture(params=[sdk, pydantic], ids=["openai_agents", "pydantic_ai"])
def framework(request):
    return request.param


@pytest.fixture
def serve(framework, model, ledger):  # noqa: F811
    """Registers the default agent, or replaces it as a redeploy would. `pay` needs approval."""

    def serve(*, tools=(), approved=(ledger.pay,), chat=False, agent=None, **options):
        registry.agents.clear()
        built = framework.agent(model, tools=tools, approved=approved, chat=chat, **agent or {})
        agenthost.register("subject", built, default=True, **options)

    serve()
    return serve
