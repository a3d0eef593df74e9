import pytest

from tests.toolboxes.server import McpServer


@pytest.fixture
def start_server():
    started = []

    def start(**options):
        started.append(McpServer(**options))
        return started[-1]

    yield start
    for server in started:
        server.stop()


@pytest.fixture
def shop(start_server):
    return start_server()
