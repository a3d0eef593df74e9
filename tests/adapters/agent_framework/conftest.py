from tests.behaviour.conftest import ledger, model

__all__ = ["ledger", "model"]
