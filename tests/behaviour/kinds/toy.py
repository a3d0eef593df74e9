"""A framework that agenthost knows only through the entry point of the package in tests/toy."""

from toybots import Bot

import agenthost


def register(name, model_url, *tools, **options):
    agenthost.register(name, Bot(model_url, list(tools)), **options)
