"""An agent that can be seen to run a reviewed tool without asking is not served."""

import asyncio

import agent_framework as af
import agents as sdk
import pydantic_ai as pai
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.tools import tool as langchain_tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import interrupt

import agenthost
from agenthost.adapters.langgraph import needs_approval
from agenthost.agents import registry
from tests.actions.record import (
    FRAMEWORKS,
    agent_framework,
    openai_agents,
    pydantic_ai,
    serve,
    workflow,
)

pytestmark = [pytest.mark.sqlite_only, pytest.mark.usefixtures("db")]
URL = "http://unused.invalid/v1"  # Never called.


def pay(amount: int) -> str:
    """Pay."""
    return "paid"


def search(query: str) -> str:
    """Search."""
    return "found"


def pay_if_approved(ctx: pai.RunContext, amount: int) -> str:
    """Pay."""
    if not ctx.tool_call_approved:
        raise pai.ApprovalRequired
    return "paid"


@langchain_tool("pay")
def asks_inside(amount: int) -> str:
    """Pay."""
    return "paid" if interrupt(agenthost.ApprovalRequest("pay", {"amount": amount})) else "no"


def asking_node(state):
    interrupt(agenthost.ApprovalRequest("pay", state["messages"][-1].tool_calls[0]["args"]))


def questioning_node(state):
    interrupt("May I pay?")


def graph(tools, before=lambda state: None, **options):
    built = StateGraph(MessagesState).add_node("before", before).add_node("tools", tools)
    return built.add_edge(START, "before").add_edge("before", "tools").compile(**options)


def with_rules(tools=(pay, search), url=URL, mode="batched", more=(), **rules):
    model = ChatOpenAI(model="m", base_url=url, api_key="unused")
    return create_agent(
        model, list(tools), middleware=[HumanInTheLoopMiddleware(rules, interrupt_mode=mode), *more]
    )


def with_toolset(toolset):
    return pai.Agent("test", toolsets=[toolset])


def hosted(**config):
    return openai_agents(URL, sdk.HostedMCPTool({"type": "mcp", "server_label": "bank", **config}))


def mcp_server(**options):
    return af.MCPStreamableHTTPTool("bank", URL, **options)


def problem(thing, reviewed=("pay",), **options):
    serve(thing, reviewed=reviewed, **options)
    problems = asyncio.run(registry.agents["subject"].inspection()).problems
    assert set(problems) <= {"reviewed-tools"}, problems
    return problems.get("reviewed-tools")


REFUSED = {
    "inner agent": (
        lambda: agent_framework(URL, agent_framework(URL, pay).as_tool(name="clerk")),
        "approval_mode",
    ),
    "declaration": (lambda: agent_framework(URL, af.FunctionTool(name="pay")), "client would run"),
    "server's rule": (
        lambda: agent_framework(
            URL, mcp_server(approval_mode={"never_require_approval": ["pay"], "default": "always_require"})
        ),
        "MCP server",
    ),
    "renamed": (
        lambda: agent_framework(URL, af.tool(pay, name="transfer", approval_mode="always_require")),
        "Add 'transfer' to reviewed",
    ),
    "another's approval": (
        lambda: graph(ToolNode([pay, search], awrap_tool_call=needs_approval("search"))),
        "needs_approval",
    ),
    "breakpoint": (lambda: graph(ToolNode([pay]), interrupt_before=["tools"]), "breakpoint"),
    "question": (lambda: graph(ToolNode([pay]), questioning_node), "A question"),
    "interrupt in the tool": (lambda: graph(ToolNode([asks_inside])), "interrupt in the tool"),
    "subgraph": (lambda: graph(graph(ToolNode([pay]))), "needs_approval"),
    "edit only": (lambda: with_rules(pay={"allowed_decisions": ["approve", "edit"]}), "approve and reject"),
    "behind a handoff": (
        lambda: sdk.Agent("front", handoffs=[openai_agents(URL, pay)]),
        "needs_approval=True",
    ),
    "agent as a tool": (
        lambda: sdk.Agent("front", tools=[openai_agents(URL, pay).as_tool("clerk", "Pays.")]),
        "needs_approval=True",
    ),
    "handoff": (
        lambda: sdk.Agent("front", handoffs=[sdk.handoff(sdk.Agent("b"), tool_name_override="pay")]),
        "handoff cannot ask",
    ),
    "hosted": (lambda: hosted(allowed_tools=["pay"], require_approval="never"), "require_approval"),
    "overridden": (
        lambda: openai_agents(URL, sdk.function_tool(pay, name_override="send", needs_approval=True)),
        "Add 'send' to reviewed",
    ),
    "prefixed": (
        lambda: with_toolset(pai.FunctionToolset([pay]).approval_required().prefixed("bank")),
        "Add 'bank_pay' to reviewed",
    ),
    "external": (
        lambda: with_toolset(pai.ExternalToolset([pai.ToolDefinition(name="pay")])),
        "client would run",
    ),
    "output function": (lambda: pai.Agent("test", output_type=[str, pay]), "output function"),
    "only its neighbour asks": (lambda: pydantic_ai(URL, pay, pay_if_approved), "requires_approval"),
}
SERVED = {
    "agent framework": lambda: agent_framework(URL, search, af.tool(pay, approval_mode="always_require")),
    "workflow": lambda: workflow(URL, search, af.tool(pay, approval_mode="always_require")),
    "unlisted server": lambda: agent_framework(URL, af.tool(search, name="say"), mcp_server()),
    "needs_approval": lambda: graph(ToolNode([pay], awrap_tool_call=needs_approval("pay"))),
    "node that asks": lambda: graph(ToolNode([pay]), asking_node),
    "batched": lambda: with_rules(pay=True),
    "per call": lambda: with_rules(mode="per_call", pay=True),
    "agents sdk": lambda: openai_agents(URL, search, sdk.function_tool(pay, needs_approval=True)),
    "hosted": lambda: hosted(allowed_tools=["pay"], require_approval="always"),
    "pydantic ai": lambda: pydantic_ai(URL, search, pai.Tool(pay, requires_approval=True)),
    "toolset that asks": lambda: with_toolset(pai.FunctionToolset([pay]).approval_required()),
    "tool that asks": lambda: pydantic_ai(URL, pai.Tool(pay_if_approved, name="pay")),
}


@pytest.mark.parametrize("build", FRAMEWORKS)
def test_a_reviewed_tool_that_does_not_ask_is_a_problem(build):
    found = problem(lambda: build(URL, pay, search))

    assert found.startswith("The reviewed tool 'pay' would run without a reviewer's approval. ")
    assert "'search'" not in found


@pytest.mark.parametrize("case", REFUSED)
def test_the_problem_names_its_cure(case):
    build, cure = REFUSED[case]

    assert cure in problem(build())


@pytest.mark.parametrize("case", SERVED)
def test_an_agent_that_asks_is_served(case):
    assert problem(SERVED[case]()) is None


@pytest.mark.parametrize("name", ["Pay", "pya", "pays", "pa", "p_ay"])
def test_a_misspelled_name_is_a_problem(name):
    expected = f"reviewed names {name!r}, but the agent's tool is called 'pay'. Use that name."

    assert problem(pydantic_ai(URL, pay, search), [name]) == expected


def test_a_name_that_is_like_no_tool_may_be_a_servers():
    assert problem(SERVED["agents sdk"](), ["pay", "pays", "transfer"]) is None


@pytest.mark.parametrize(
    ("rules", "cure"), [({"pay": False}, "toolbox 'shop'"), ({"pays": True}, "is called 'pays'")]
)
def test_a_toolboxs_rules_are_read(rules, cure):
    assert cure in problem(lambda turn: "hi", toolboxes=[agenthost.Toolbox("shop", URL, approval=rules)])


@pytest.mark.parametrize("reviewed", ["pay", True, [1], [""], None])
def test_reviewed_is_a_list_of_names(reviewed):
    with pytest.raises(agenthost.RegistrationError, match="reviewed of 'subject' must be a list"):
        serve(lambda turn: "hi", reviewed=reviewed)
