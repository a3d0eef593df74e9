"""Other forms of the kinds, which pause in ways of their own. Each is like a kind's `register`."""

import agent_framework as af
import pydantic_ai as pai

import agenthost
from tests.actions import record
from tests.actions.test_reviewed_readiness import with_rules


def workflow(name, url, *tools, **options):
    asking = [af.tool(one, approval_mode="always_require") for one in tools]
    agenthost.register(name, record.workflow(url, *asking), **options)


def langchain_batched(name, url, *tools, mode="batched", **options):
    agenthost.register(name, with_rules(tools, url, mode, **{one.__name__: True for one in tools}), **options)


def langchain_per_call(name, url, *tools, **options):
    langchain_batched(name, url, *tools, mode="per_call", **options)


def asking_toolset(name, url, *tools, **options):
    toolset = pai.FunctionToolset(list(tools)).approval_required()
    agenthost.register(name, pai.Agent(record.pydantic_ai(url).model, toolsets=[toolset]), **options)


FORMS = {form.__name__: form for form in (workflow, langchain_batched, langchain_per_call, asking_toolset)}
