import pytest
from langchain_openai import ChatOpenAI

from agenthost.testing import Host
from tests.support.model_server import ModelServer


@pytest.fixture
def host(clean_slate):
    with Host() as started:
        yield started


@pytest.fixture
def ann(host):
    return host.user("ann")


@pytest.fixture
def model():
    with ModelServer() as server:
        yield server


@pytest.fixture
def llm(model):
    return ChatOpenAI(model="m", base_url=model.url, api_key="unused", stream_usage=True)
