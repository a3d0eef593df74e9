"""Each new HTTP client reads every root certificate, which takes longer than a turn."""

from functools import cache
from importlib import import_module
from unittest.mock import patch


def read_once(resources):
    """Have this process's clients share them, until `resources` closes."""
    for library in ("httpx", "httpx2"):
        try:
            module = import_module(f"{library}._transports.default")
        except ModuleNotFoundError:  # The oldest supported SDKs may do without httpx2.
            continue
        resources.enter_context(patch.object(module, "create_ssl_context", cache(module.create_ssl_context)))
