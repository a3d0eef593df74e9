"""One turn's connection to one toolbox, through the MCP SDK.

Nothing in it is shared with another turn, so no header, cookie or MCP session can cross between users.
"""

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import mcp_types as types
from mcp import Client, MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from agenthost.agents.outputs import ConsentRequest
from agenthost.agents.toolbox import Toolbox, is_token
from agenthost.agents.turn import Turn
from agenthost.protocol.wire import json_text
from agenthost.toolboxes import consent, contents
from agenthost.toolboxes.interruptions import NotRun
from agenthost.toolboxes.results import File
from agenthost.toolboxes.session import Session

logger = logging.getLogger(__name__)
Answer = TypeVar("Answer")

CALL_HEADER = "x-agent-foundry-call-id"
# The longest Retry-After that a user is kept waiting for.
MAX_WAIT_SECONDS = 5
POLL_SECONDS = 0.25
CANNOT_ANSWER = "The tool asked for a form, a model or a list of roots, which this host cannot give it."


class Connection:
    def __init__(self, toolbox: Toolbox, turn: Turn) -> None:
        self.toolbox = toolbox
        # The links that tools have asked for while they ran.
        self.consents: list[ConsentRequest] = []
        self._caller = turn.caller.key
        self._headers = {CALL_HEADER: turn.call_id} if turn.call_id else {}
        # Not the global propagator, whose baggage may name the user.
        TraceContextTextMapPropagator().inject(self._headers)
        # A lost one stays open until the end, since other calls may still be reading from it.
        self._sessions: list[Session] = []

    async def list_tools(self) -> list[types.Tool]:
        return await self._request(_all_tools, runs_a_tool=False)

    async def call(self, name: str, arguments: dict[str, Any]) -> tuple[str, list[File], bool]:
        """The result's text and files, and whether it reports an error.

        `NotRun` and `ConsentNeeded` say that the tool did not run. After any other exception nobody knows.
        """
        key = consent.call_key(self._caller, self.toolbox.label, name, arguments)
        resumption = consent.take_resumption(key)

        async def call_to_its_end(client: Client) -> types.CallToolResult:
            result = await _first_round(client, name, arguments, resumption)
            while isinstance(result, types.InputRequiredResult) and not result.input_requests:
                await asyncio.sleep(POLL_SECONDS)
                result = await _round(client, name, arguments, consent.Resumption([], result.request_state))
            if isinstance(result, types.CallToolResult):
                return result
            asked = {its_id: one.params for its_id, one in (result.input_requests or {}).items()}
            links = [one.url for one in asked.values() if isinstance(one, types.ElicitRequestURLParams)]
            if len(links) < len(asked):
                return types.CallToolResult(content=[types.TextContent(text=CANNOT_ANSWER)], is_error=True)
            consent.keep_resumption(key, consent.Resumption(list(asked), result.request_state))
            raise consent.consent_for((link, self.toolbox.label) for link in links)

        try:
            result = await self._request(call_to_its_end, runs_a_tool=True)
        except MCPError as error:
            details = "" if error.data in (None, "") else f"\n{json_text(error.data)}"
            return error.message + details, [], True
        except NotRun as error:
            if resumption and error.status:
                consent.keep_resumption(key, resumption)
            raise
        return *contents.read(result), result.is_error

    async def close(self) -> None:
        await asyncio.gather(*(session.close() for session in self._sessions))

    async def _request(self, ask: Callable[[Client], Awaitable[Answer]], *, runs_a_tool: bool) -> Answer:
        """Asks again only when no tool can have run, and once for each HTTP status."""
        await self._authorize()
        deadline = asyncio.get_running_loop().time() + self.toolbox.timeout
        statuses = set()
        while True:
            if not self._sessions or self._sessions[-1].lost:
                self._sessions.append(Session(self.toolbox, self._headers, self._on_elicitation))
            session, token = self._sessions[-1], self._headers.get("authorization")
            try:
                client = await session.client(deadline)
                with session.explaining(runs_a_tool=runs_a_tool):
                    async with asyncio.timeout_at(deadline):
                        return await ask(client)
            except NotRun as refusal:
                if refusal.status in statuses or not await self._mend(refusal, session, token, deadline):
                    raise
                statuses.add(refusal.status)

    async def _mend(self, refusal: NotRun, session: Session, token: str | None, deadline: float) -> bool:
        """Do what may let a refused request through. False if nothing would."""
        now = asyncio.get_running_loop().time
        # The request itself needs time too, and one that ran out of it would leave doubt.
        latest = (now() + deadline) / 2
        if refusal.status == 401:
            await self._authorize()
            return self._headers.get("authorization") != token and now() < latest
        if refusal.retry_after is None:
            return refusal.status == 404 and session.lost and now() < latest
        if refusal.retry_after > min(MAX_WAIT_SECONDS, latest - now()):
            return False
        await asyncio.sleep(refusal.retry_after)
        return True

    async def _authorize(self) -> None:
        """Set the token for the requests that follow."""
        token: object = self.toolbox.token
        if token is None:
            return
        if callable(token):
            try:
                async with asyncio.timeout(self.toolbox.timeout):
                    token = token() if inspect.iscoroutinefunction(token) else await asyncio.to_thread(token)
                    token = await token if inspect.isawaitable(token) else token
            except Exception as error:
                raise NotRun("The token provider failed.") from error
            if not is_token(token):
                raise NotRun("A token provider must return a str of printable ASCII without spaces.")
        self._headers["authorization"] = f"Bearer {token}"

    async def _on_elicitation(self, context: object, params: Any) -> types.ElicitResult | types.ErrorData:
        """Before MCP 2026-07-28 a running tool may ask, and wait. No user can answer until the turn ends."""
        try:
            self.consents.append(ConsentRequest(params.url, self.toolbox.label))
        except ValueError as error:
            return types.ErrorData(code=types.INVALID_PARAMS, message=str(error))
        return types.ElicitResult(action="cancel")


async def _all_tools(client: Client) -> list[types.Tool]:
    tools: dict[str, types.Tool] = {}
    # Older servers may end a list with an empty cursor. Since MCP 2026-07-28 that is a cursor like any other.
    spent: set[str | None] = set() if client.protocol_version in MODERN_PROTOCOL_VERSIONS else {""}
    cursor = None
    while cursor not in spent:
        spent.add(cursor)
        page = await client.list_tools(cursor=cursor)
        tools |= {tool.name: tool for tool in page.tools}
        cursor = page.next_cursor
    for tool in list(tools.values()):
        if tool.execution and tool.execution.task_support == "required":
            logger.warning("The tool %r is not offered, since it runs only as an MCP task", tool.name)
            del tools[tool.name]
    return list(tools.values())


async def _first_round(
    client: Client, name: str, arguments: dict[str, Any], resumption: consent.Resumption | None
) -> types.CallToolResult | types.InputRequiredResult:
    if resumption:
        try:
            return await _round(client, name, arguments, resumption)
        except MCPError as error:
            if error.code != types.INVALID_PARAMS:  # Which is how a server refuses a state that has expired.
                raise
    return await _round(client, name, arguments, consent.Resumption([], None))


async def _round(
    client: Client, name: str, arguments: dict[str, Any], resumption: consent.Resumption
) -> types.CallToolResult | types.InputRequiredResult:
    return await client.session.call_tool(
        name,
        arguments,
        input_responses={one: types.ElicitResult(action="accept") for one in resumption.accepted} or None,
        request_state=resumption.state,
        allow_input_required=True,
    )
