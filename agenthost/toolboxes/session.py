"""One MCP session over HTTP, and what its errors prove about a request."""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from email.utils import parsedate_to_datetime

import httpx2
import mcp_types as types
from mcp import Client, MCPError
from mcp.client.session import ElicitationFnT
from mcp.client.streamable_http import streamable_http_client

from agenthost.agents.toolbox import Toolbox
from agenthost.toolboxes.consent import CONSENT_CODES, consent_in
from agenthost.toolboxes.interruptions import NotRun

logger = logging.getLogger(__name__)

MAX_RESULT_BYTES = 32 * 2**20
CLOSE_SECONDS = 1
# These turn a request away unread. Gateways also send 302, 408, 409 and any 5xx after the work has begun.
_REFUSALS = {301, 307, 308, *range(400, 408), 410, 411, 413, 414, 415, 421, 425, 426, 428, 429, 431}
_NOT_CONNECTED = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout, httpx2.ProxyError)
# Faults of the exchange, which say nothing that a model could use. The SDK gives some to HTTP errors too.
_NO_RESULT = {
    types.CONNECTION_CLOSED,
    types.HEADER_MISMATCH,
    types.INTERNAL_ERROR,
    types.INVALID_REQUEST,
    types.METHOD_NOT_FOUND,
    types.PARSE_ERROR,
    types.REQUEST_TIMEOUT,
    types.UNSUPPORTED_PROTOCOL_VERSION,
}
# Loading the certificates takes longer than a turn does.
_TLS = httpx2.create_ssl_context()


def http_client(timeout: float) -> httpx2.AsyncClient:
    # A failure to connect proves that nothing was sent, so it must come before the request's time is up.
    return httpx2.AsyncClient(verify=_TLS, timeout=httpx2.Timeout(timeout, connect=timeout * 0.8))


class Session:
    """Starts to open when it is made."""

    def __init__(self, toolbox: Toolbox, headers: dict[str, str], on_elicitation: ElicitationFnT) -> None:
        self.lost = False
        self._toolbox, self._headers, self._on_elicitation = toolbox, headers, on_elicitation
        self._closing = asyncio.Event()
        self._opened: asyncio.Future[Client | Exception] = asyncio.get_running_loop().create_future()
        self._task = asyncio.create_task(self._keep_open())

    async def client(self, deadline: float) -> Client:
        """Raises `NotRun` or `ConsentNeeded` if the session does not open."""
        await asyncio.wait([self._opened], timeout=deadline - asyncio.get_running_loop().time())
        if not self._opened.done():
            raise NotRun("The MCP session did not open in time.")
        if isinstance(opened := self._opened.result(), Exception):
            raise opened
        return opened

    async def close(self) -> None:
        self._closing.set()
        try:
            await asyncio.wait([self._task], timeout=CLOSE_SECONDS if self._opened.done() else 0)
        finally:
            self._task.cancel()

    @contextmanager
    def explaining(self, *, runs_a_tool: bool) -> Iterator[None]:
        """Around one request. An `MCPError` comes out only if it is the tool's own answer."""
        token = _posts.set(posts := _Posts())
        try:
            yield
        except MCPError as error:
            if error.code in CONSENT_CODES:
                raise consent_in(error, self._toolbox.label) from None
            is_answer = posts.status == 400 or (posts.status < 500 and posts.status not in _REFUSALS)
            if is_answer and error.code not in _NO_RESULT:
                raise
            self.lost |= posts.status == 404 and posts.named_a_session
            if not runs_a_tool or posts.were_turned_away(error):
                raise NotRun(posts.problem, posts.status, posts.retry_after) from error
            raise ConnectionError(posts.problem) from error
        finally:
            _posts.reset(token)

    async def _keep_open(self) -> None:
        """The SDK's client must open and close in one task, and frameworks call tools from many."""
        _posts.set(posts := _Posts())
        try:
            async with http_client(self._toolbox.timeout) as http, self._client_on(http) as client:
                self._opened.set_result(client)
                await self._closing.wait()
        except Exception as error:
            self.lost = True
            if self._opened.done():
                logger.debug("The connection to %s ended badly", self._toolbox.label, exc_info=True)
            else:
                self._opened.set_result(self._why_not_opened(_innermost(error), posts))

    def _client_on(self, http: httpx2.AsyncClient) -> Client:
        http.event_hooks = {"request": [self._note_request], "response": [_note_response]}
        # This transport follows a redirect only within the URL's own origin.
        transport = streamable_http_client(
            self._toolbox.url,
            http_client=http,
            max_sse_event_size=MAX_RESULT_BYTES,
            keep_open_on_network_error=True,
        )
        return Client(
            transport,
            cache=None,
            # The tool has run by then, and a result that misses its schema is better than none.
            validate_tool_results=False,
            elicitation_callback=self._on_elicitation,
            elicitation_capabilities=types.ElicitationCapability(url=types.UrlElicitationCapability()),
        )

    def _why_not_opened(self, error: Exception, posts: "_Posts") -> Exception:
        if isinstance(error, MCPError) and error.code in CONSENT_CODES:
            return consent_in(error, self._toolbox.label)
        not_run = NotRun(f"The MCP session did not open. {posts.problem}", posts.status, posts.retry_after)
        not_run.__cause__ = error
        return not_run

    async def _note_request(self, request: httpx2.Request) -> None:
        request.headers.update(self._headers)
        if request.method == "POST" and (posts := _posts.get(None)):
            posts.not_refused += 1
            posts.status, posts.named_a_session = 0, "mcp-session-id" in request.headers


@dataclass
class _Posts:
    """What became of one request's POSTs, which the SDK's errors leave out."""

    not_refused: int = 0
    # The rest is about the latest. Its status is 0 until it has an answer.
    status: int = 0
    retry_after: float | None = None
    named_a_session: bool = False
    is_json: bool = False

    def were_turned_away(self, error: MCPError) -> bool:
        if self.status == 0:
            return self.not_refused == 1 and isinstance(error.__cause__, _NOT_CONNECTED)
        # Some servers send every JSON-RPC error as a 400, even a tool's crash.
        crashed = self.status == 400 and self.is_json and error.code == types.INTERNAL_ERROR
        return self.not_refused == 0 and not crashed

    @property
    def problem(self) -> str:
        return f"The toolbox answered HTTP {self.status}." if self.status >= 300 else "No result came."


# The SDK posts in its caller's context, so calls that overlap are kept apart.
_posts: ContextVar[_Posts] = ContextVar("toolbox_posts")


async def _note_response(response: httpx2.Response) -> None:
    if response.request.method == "POST" and (posts := _posts.get(None)):
        posts.not_refused -= response.status_code in _REFUSALS
        posts.status = response.status_code
        posts.is_json = "json" in response.headers.get("content-type", "")
        posts.retry_after = _seconds(response.headers.get("retry-after", ""))


def _seconds(retry_after: str) -> float | None:
    """The header holds a number of seconds, or a date."""
    with suppress(ValueError, OverflowError):
        if retry_after.isdecimal():
            return float(int(retry_after))
        return max(parsedate_to_datetime(retry_after).timestamp() - time.time(), 0)
    return None


def _innermost(error: Exception) -> Exception:
    return _innermost(error.exceptions[0]) if isinstance(error, ExceptionGroup) else error
