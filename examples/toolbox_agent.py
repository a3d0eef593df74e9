"""An agent with an MCP toolbox, and a tiny MCP server to try it on. Neither needs a model.

    pip install ".[mcp]"
    python examples/toolbox_agent.py &            # the MCP server
    agenthost serve examples/toolbox_agent.py

    curl localhost:8088/v1/responses --json '{"input": "tea"}'          # searches
    curl localhost:8088/v1/responses --json '{"input": "order teapot"}' # asks for approval

SHOP_URL moves the server, or names a real one, and SHOP_TOKEN is its bearer token.
"""

import os
from urllib.parse import urlsplit

import agenthost
from agenthost.toolboxes import tools_for

URL = os.environ.get("SHOP_URL", "http://127.0.0.1:8090/mcp")
# Every tool that `approval` does not free waits for the user.
shop = agenthost.Toolbox("shop", URL, token=os.environ.get("SHOP_TOKEN"), approval={"search": False})


@agenthost.agent("shopper", default=True, toolboxes=[shop])
async def shopper(turn: agenthost.Turn):
    tools = await tools_for(turn)
    for decision in turn.approvals:
        if decision.approved:
            result = await tools[decision.name].call(decision.arguments)
            yield result
            yield result.error or result.output
        else:
            yield "Nothing was ordered. "
    if turn.text.startswith("order "):
        yield agenthost.ApprovalRequest("order", {"product": turn.text.removeprefix("order ")})
    elif turn.text:
        result = await tools["search"].call({"query": turn.text})
        yield result
        yield result.error or result.output


if __name__ == "__main__":
    from mcp.server import MCPServer

    server = MCPServer("shop")

    @server.tool()
    def search(query: str) -> str:
        """Find products by name."""
        found = [product for product in ("green tea", "teapot", "coffee") if query.lower() in product]
        return f"We have {' and '.join(found) or 'nothing like that'}."

    @server.tool()
    def order(product: str) -> str:
        """Order a product."""
        return f"Ordered: {product}."

    server.run("streamable-http", host="127.0.0.1", port=urlsplit(URL).port)
