"""A handshake that is under way as the server closes its port."""

import asyncio

import pytest
from uvicorn import Config
from uvicorn.server import ServerState
from websockets.asyncio.client import connect
from websockets.exceptions import InvalidMessage

from agenthost.websocket_protocol import Protocol

pytestmark = pytest.mark.sqlite_only


def test_a_handshake_that_a_shutdown_cuts_off_is_dropped_and_gets_no_500():
    state = ServerState()

    async def shut_down_before_answering(scope, receive, send):
        await receive()
        [connection] = state.connections
        connection.shutdown()
        await receive()

    async def shake_hands():
        config = Config(shut_down_before_answering, log_config=None)
        server = await asyncio.get_running_loop().create_server(
            lambda: Protocol(config, server_state=state, app_state={}), "127.0.0.1", 0
        )
        async with server:
            await connect(f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}", proxy=None, open_timeout=60)

    with pytest.raises(InvalidMessage):
        asyncio.run(shake_hands())
