"""Receives a WebSocket's messages, and counts each against its user as a request with its body."""

import asyncio
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from agenthost.api import bodies
from agenthost.api.bodies import Receive
from agenthost.protocol.errors import ApiError
from agenthost.runtime.flag import Flag
from sessions_app import budget
from sessions_app.conf import conf

# An extension of ASGI, by which agenthost/websocket_protocol.py reports a message that is still arriving.
PROGRESS = "agenthost.progress"
MOST_WAITING = 32


@dataclass(slots=True)
class Message:
    reservation: budget.Reservation
    is_counted: bool = False
    body: bytes = b""
    # It is sent in the message's turn. Any sooner, it would read as the end of the turn that is running.
    refusal: Exception | None = None

    async def reserve(self, size: int) -> None:
        if size > conf().max_body_bytes:
            raise bodies.too_large(conf().max_body_bytes)
        if not self.is_counted:
            self.reservation.enter()
            self.is_counted = True
        await self.reservation.reserve(max(size - self.reservation.needed, 0))

    async def read_body(self) -> bytes:
        body, self.body = self.body, b""
        return body

    def release(self) -> None:
        if self.is_counted:
            self.is_counted = False
            self.reservation.leave()


class Inbox:
    def __init__(self, receive: Receive, user: Hashable) -> None:
        self._receive, self._user = receive, user
        self._waiting: list[Message] = []
        self._filled = Flag()

    async def fill(self) -> None:
        """Until the client leaves. It reads during a turn too, since nothing else would show that."""
        while await self._add(await self._receive()):
            self._filled.set()

    async def take(self) -> Message:
        """The caller releases it."""
        while not self._waiting:
            self._filled.clear()
            await self._filled.wait()
        return self._waiting.pop(0)

    def clear(self) -> None:
        while self._waiting:
            self._waiting.pop().release()

    async def _add(self, event: Any) -> bool:
        message = Message(budget.Reservation(self._user))
        try:
            if (event := await self._whole(message, event))["type"] != "websocket.receive":
                message.release()
                return False
            if len(self._waiting) >= MOST_WAITING:
                problem = f"More than {MOST_WAITING} messages are waiting on this connection."
                raise ApiError(429, "too_many_waiting_messages", problem)
            body = event.pop("bytes", None) or (event.pop("text", None) or "").encode()
            try:
                await message.reserve(len(body))
                message.body = body
            except (ApiError, budget.OverLimit, budget.ProcessFull) as error:
                message.refusal = error.with_traceback(None)  # Its frames hold the body.
                message.release()
        except BaseException:
            message.release()
            raise
        self._waiting.append(message)
        return True

    async def _whole(self, message: Message, event: Any) -> Any:
        """A message that is refused halfway cannot be skipped, so what this raises ends the connection."""
        while event["type"] == PROGRESS:
            await message.reserve(event["size"])
            try:
                async with asyncio.timeout(conf().read_seconds):
                    event = await self._receive()
            except TimeoutError:
                raise ApiError(408, "request_timeout", "The message came too slowly.", param="body") from None
        return event
