"""One module for each kind of agent, which the behaviour suite runs against.

`register(name, model_url, *tools, **options)` registers an agent, passing `options` on. The agent asks the
model at `model_url` (OpenAI-compatible, any model name), streams its reply, and has the given
functions as its tools, such as `pay(amount: int) -> str`. Each needs approval. It may ask with an approval
request or, unless the tool is reviewed, with a question, which the suite answers with "approve" or "deny".

`UNSUPPORTED`, if present, maps the name of a test that the framework cannot pass to the reason.
"""

from importlib import import_module

KINDS = ("plain", "agent_framework", "langgraph", "openai_agents", "pydantic_ai")


def load(kind):
    return import_module(f"{__name__}.{kind}")
