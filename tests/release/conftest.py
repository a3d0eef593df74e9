import pytest

from tests.behaviour.conftest import ledger, model  # noqa: F401


@pytest.fixture
def cluster(request):
    """The PostgreSQL cluster, or None on SQLite."""
    on_postgresql = request.config.getoption("database") == "postgresql"
    return request.getfixturevalue("postgres") if on_postgresql else None
