import pytest

from tests.governance.conftest import operator  # noqa: F401


@pytest.fixture
def receiver(settings):
    from tests.support.webhooks import Receiver

    settings.AGENTHOST_WEBHOOK_PRIVATE_HOSTS = ("127.0.0.1",)
    with Receiver() as started:
        yield started
