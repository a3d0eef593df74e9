import httpx
import pytest


@pytest.fixture
def small_batches(settings):
    """Two turns to a batch, so that a few turns take several."""
    settings.AGENTHOST_BATCH_SIZE = 20
    settings.AGENTHOST_BATCH_PAUSE_SECONDS = 0


@pytest.fixture
def operator(api):
    """Makes clients of /ops/v1/, each with a new operator key of a tenant."""
    from tests.support.database import new_key

    def client(tenant="default"):
        headers = {"authorization": f"Bearer {new_key(tenant, operator=True)}"}
        return httpx.Client(
            base_url=f"{api.url}/ops/v1", headers=headers, timeout=90, trust_env=False, verify=False
        )

    return client
