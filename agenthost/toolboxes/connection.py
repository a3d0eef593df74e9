"""One turn's connection to one toolbox, through the MCP SDK.

Nothing in it is shared with another turn, so no header, cookie or MCP session can cross between users.
"""

import asyncio
import inspect
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import httpx2
import mcp_types as types
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from agenthost.agents.toolbox import Toolbox, is_token
from agenthost.protocol.wire import json_text
from agenthost.toolboxes.interruptions import CONSENT_CODE, ConsentNeeded

logger = logging.getLogger(__name__)

CALL_HEADER = "x-agent-foundry-call-id"
MAX_RESULT_BYTES = 32 * 2**20
CLOSE_SECONDS = 1
# The codes that the SDK also gives to HTTP and network faults, after which nobody knows whether a tool ran.
_NO_RESULT = {
    types.CONNECTION_CLOSED,
    types.INTERNAL_ERROR,
    types.INVALID_REQUEST,
    types.METHOD_NOT_FOUND,
    types.PARSE_ERROR,
    types.REQUEST_TIMEOUT,
}
# Loading the certificates takes longer than a turn does.
_TLS = httpx2.create_ssl_context()


def http_client(timeout: float) -> httpx2.AsyncClient:
    return httpx2.AsyncClient(verify=_TLS, timeout=timeout)


class Connection:
    def __init__(self, toolbox: Toolbox, call_id: str | None) -> None:
        self.toolbox = toolbox
        self._http = http_client(toolbox.timeout)
        self._http.event_hooks["response"].append(self._note_status)
        self._http.headers.update({CALL_HEADER: call_id} if call_id else {})
        # Not the global propagator, whose baggage may name the user.
        TraceContextTextMapPropagator().inject(self._http.headers)
        self._status = 0
        self._closing = asyncio.Event()
        self._client: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self._task: asyncio.Task[None] | None = None

    async def list_tools(self) -> list[types.Tool]:
        async with self._request() as client:
            page = await client.list_tools()
            tools = list(page.tools)
            while page.next_cursor:
                page = await client.list_tools(cursor=page.next_cursor)
                tools += page.tools
            return tools

    async def call(self, name: str, arguments: dict[str, Any]) -> tuple[str, bool]:
        """The result's text, and whether it reports an error. Raises if there is no result."""
        async with self._request() as client:
            try:
                result = await client.call_tool(name, arguments)
            except MCPError as error:
                if error.code in _NO_RESULT or error.code == CONSENT_CODE:
                    raise
                return error.message, True
        if not result.content and result.structured_content is not None:
            return json_text(result.structured_content), result.is_error
        return "\n".join(map(_text, result.content)), result.is_error

    async def authorize(self) -> None:
        """Set the token for the requests that follow."""
        token: object = self.toolbox.token
        if token is None:
            return
        if callable(token):
            async with asyncio.timeout(self.toolbox.timeout):
                token = token() if inspect.iscoroutinefunction(token) else await asyncio.to_thread(token)
                token = await token if inspect.isawaitable(token) else token
            if not is_token(token):
                raise ValueError("A token provider must return a str of printable ASCII without spaces.")
        self._http.headers["authorization"] = f"Bearer {token}"

    async def close(self) -> None:
        self._closing.set()
        if self._task:
            try:
                await asyncio.wait([self._task], timeout=CLOSE_SECONDS if self._client.done() else 0)
            finally:
                self._task.cancel()

    @asynccontextmanager
    async def _request(self) -> AsyncIterator[Client]:
        self._task = self._task or asyncio.create_task(self._keep_open())
        try:
            async with asyncio.timeout(self.toolbox.timeout):
                yield await self._client
        except MCPError as error:
            if error.code == CONSENT_CODE:
                raise ConsentNeeded(self.toolbox.label, error.message) from None
            if self._status >= 300:
                raise ConnectionError(f"The toolbox answered HTTP {self._status}.") from error
            raise

    async def _keep_open(self) -> None:
        """The SDK's client must open and close in one task, and frameworks call tools from many."""
        # This transport follows a redirect only within the URL's own origin.
        transport = streamable_http_client(
            self.toolbox.url,
            http_client=self._http,
            max_sse_event_size=MAX_RESULT_BYTES,
            keep_open_on_network_error=True,
        )
        try:
            async with self._http, Client(transport, cache=None, validate_tool_results=False) as client:
                self._client.set_result(client)
                await self._closing.wait()
        except Exception as error:
            if self._client.done():
                logger.debug("The connection to %s ended badly", self.toolbox.label, exc_info=True)
            else:
                self._client.set_exception(_innermost(error))

    async def _note_status(self, response: httpx2.Response) -> None:
        """The SDK's errors leave the status out, and an operator needs to see a 401."""
        if response.request.method == "POST":
            self._status = response.status_code


def _innermost(error: Exception) -> Exception:
    return _innermost(error.exceptions[0]) if isinstance(error, ExceptionGroup) else error


def _text(block: types.ContentBlock) -> str:
    match block:
        case (
            types.TextContent(text=text)
            | types.EmbeddedResource(resource=types.TextResourceContents(text=text))
        ):
            return text
        case (
            types.ResourceLink(uri=uri) | types.EmbeddedResource(resource=types.BlobResourceContents(uri=uri))
        ):
            return f"[resource: {uri}]"
    return f"[{block.type} left out]"
