from tests.durability.ledger.conftest import reconcile, restore  # noqa: F401
from tests.governance.conftest import operator  # noqa: F401
