"""A real MCP server on loopback, built on the SDK, that records every request."""

import asyncio
import json
import threading
from dataclasses import dataclass

import httpx
import mcp_types as types
from mcp import MCPError
from mcp.server import Server
from starlette.requests import Request
from starlette.responses import Response

import agenthost
from tests.support.live import LiveServer

CALL_HEADER = "x-agent-foundry-call-id"
LINK = "https://login.example/consent?state=1"


def schema(**types_by_name):
    return {"type": "object", "properties": {name: {"type": kind} for name, kind in types_by_name.items()}}


@dataclass
class Seen:
    method: str
    headers: dict
    body: dict

    @property
    def call_id(self):
        return self.headers.get(CALL_HEADER)


class McpServer:
    """Offers `search(query)` and `pay(amount)`. `legacy` makes it insist on the handshake and a session."""

    def __init__(self, *, legacy=False):
        self.legacy, self.requests, self.ran = legacy, [], []
        self.tools = {"search": schema(query="string"), "pay": schema(amount="integer")}
        # By tool: its annotations.
        self.hints = {}
        # By tool: a result to give, an exception to raise, an Event to wait for, or an async handler.
        self.script = {}
        # By JSON-RPC or HTTP method: an HTTP response to give in the server's stead, or a list of
        # them for the next requests, in which None lets one through.
        self.instead = {}
        # By (call id, "tools/list" or a tool's name): the message of a consent error.
        self.consent = {}
        self.cancelled = threading.Event()
        server = Server("test", on_list_tools=self._list, on_call_tool=self._call)
        self._app = server.streamable_http_app()
        self._live = LiveServer(self)
        self.url = f"{self._live.url}/mcp"

    def toolbox(self, label="shop", **options):
        return agenthost.Toolbox(label, self.url, **{"approval": {"search": False}, **options})

    def seen(self, method):
        return [request for request in self.requests if request.method == method]

    def forget_sessions(self):
        """As a restart does."""
        for session in {seen.headers.get("mcp-session-id") for seen in self.requests} - {None}:
            httpx.delete(self.url, headers={"mcp-session-id": session}, trust_env=False)

    def stop(self):
        self._live.stop()
        # The SDK's streams leave a watcher on the loop.
        for task in asyncio.all_tasks(self._live.loop):
            task.cancel()
        self._live.loop.run_until_complete(asyncio.sleep(0))

    async def __call__(self, scope, receive, send):
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request = Request(scope, receive)
        raw = await request.body()
        body = json.loads(raw or "{}")
        seen = Seen(body.get("method", request.method), dict(request.headers), body)
        self.requests.append(seen)
        unread = [{"type": "http.request", "body": raw}]

        async def receive_again():
            return unread.pop() if unread else await receive()

        refusal = Response(status_code=400) if self.legacy and seen.method == "server/discover" else None
        instead = self.instead.get(seen.method)
        if isinstance(instead, list):
            instead = instead.pop(0) if instead else None
        return await (instead or refusal or self._app)(scope, receive_again, send)

    def _check_consent(self, context, what):
        if message := self.consent.get((context.request.headers.get(CALL_HEADER), what)):
            raise MCPError(-32006, message)

    async def _list(self, context, params):
        """One tool a page, so that every test pages."""
        if context.method == "tools/list":
            self._check_consent(context, "tools/list")
        index, names = int(params.cursor or 0) if params else 0, list(self.tools)
        tool = types.Tool(name=names[index], description="A tool.", input_schema=self.tools[names[index]])
        tool.annotations = self.hints.get(tool.name)
        return types.ListToolsResult(tools=[tool], next_cursor=str(index + 1) if names[index + 1 :] else None)

    async def _call(self, context, params):
        self._check_consent(context, params.name)
        step = self.script.get(params.name)
        # A handler answers in the tool's stead, or returns None to let it run.
        if callable(step) and (answer := await step(context, params)):
            return answer
        self.ran.append((params.name, params.arguments))
        if isinstance(step, Exception):
            raise step
        if isinstance(step, types.CallToolResult):
            return step
        try:
            while isinstance(step, threading.Event) and not step.is_set():
                await asyncio.sleep(0.01)
        except asyncio.CancelledError:
            self.cancelled.set()
            raise
        text = " ".join([params.name, *map(str, (params.arguments or {}).values()), "done"])
        return types.CallToolResult(content=[types.TextContent(text=text)])


def listing_consent(**links):
    """The message with which a gateway refuses a listing."""
    errors = [
        {"name": name, "error": {"code": "CONSENT_REQUIRED", "message": url}} for name, url in links.items()
    ]
    return f"tools/list failed for {len(errors)} sources {json.dumps({'errors': errors})}"
