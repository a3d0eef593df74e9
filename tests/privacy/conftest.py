import itertools

import pytest

from tests.behaviour.conftest import ledger  # noqa: F401
from tests.behaviour.kinds import KINDS
from tests.support.jwks import Issuer
from tests.support.model_server import ModelServer, assistant


@pytest.fixture
def model():
    """Asks to pay as the usual one does, but its replies quote nothing."""
    numbers = itertools.count(1)

    def script(request):
        steps = assistant(request)
        return f"Reply {next(numbers)}." if isinstance(steps[0], str) else steps

    with ModelServer(script) as server:
        yield server


FORMS = [*KINDS, "workflow", "wrapped_workflow", "appending_graph", "create_agent", "subgraph"]
# The others store their state as one of these does.
ON_BOTH_DATABASES = ("plain", "langgraph")


@pytest.fixture(
    params=[
        pytest.param(one, marks=() if one in ON_BOTH_DATABASES else pytest.mark.sqlite_only) for one in FORMS
    ]
)
def form(request):
    return request.param


@pytest.fixture
def subject(form, model, ledger):  # noqa: F811
    from tests.privacy import forms  # It needs Django, which is not set up when this file is read.

    forms.register(form, "subject", model, ledger.pay, default=True)


@pytest.fixture
def direct(api, settings):
    """Alice, calling with her own JWT."""
    settings.AGENTHOST_MODE = "hosted"
    with Issuer() as issuer:
        issuer.configure(settings)
        yield api.user(key=issuer.token("alice"))
