from tests.behaviour.conftest import example, ledger, model  # noqa: F401
