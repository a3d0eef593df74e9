from functools import partial

import pytest


@pytest.fixture
def restore(api):
    from tests.durability.ledger import tables

    return partial(tables.restore, api)


@pytest.fixture
def reconcile(api):
    from tests.durability.ledger import tables

    return partial(tables.reconcile, api)


@pytest.fixture
def seen():
    from tests.support import agents

    agents.recall()
    return agents.payer()
