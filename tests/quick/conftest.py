"""These tests run in one transaction on pytest-django's `db`, with no server and no other thread."""

import pytest


@pytest.fixture(autouse=True)
def in_one_transaction(settings):
    # A ledger would outlast the rollback, and SQLite cannot rewrite its file inside a transaction.
    settings.AGENTHOST_LEDGER_URL = "none"
    settings.AGENTHOST_REWRITE_AT_ONCE_BYTES = 0
    settings.AGENTHOST_BATCH_PAUSE_SECONDS = 0
