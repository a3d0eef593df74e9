from tests.behaviour.conftest import model  # noqa: F401
from tests.governance.conftest import operator  # noqa: F401
from tests.toolboxes.conftest import shop, start_server  # noqa: F401
