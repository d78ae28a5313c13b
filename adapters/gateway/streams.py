"""Long answers, as JSON Lines or server-sent events.

Each stream reads its next page from Redis only when its caller has taken the last, so a slow one holds one
page and delays nobody.
"""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from starlette.responses import StreamingResponse
from starlette.types import Send

from reach_fabric.adapters.gateway.answers import JSON_LINES, ErrorAnswer, encode, problem_of
from reach_fabric.protocols.errors import ReachError
from reach_fabric.protocols.events import Event

SSE = "text/event-stream"

_PING_EVERY = 15
_LINES_A_TURN = 16
# The second keeps nginx from holding events back.
_HEADERS = {"cache-control": "no-store", "x-accel-buffering": "no"}


class LineStream(StreamingResponse):
    media_type = JSON_LINES
    ping = b" "
    """Proxies drop a silent connection. JSON ignores the space before a line."""

    def __init__(self, values: AsyncIterator[Any]) -> None:
        super().__init__(self._lines(values), headers=_HEADERS)

    def line(self, value: Any) -> bytes:
        return encode(value) + b"\n"

    async def _lines(self, values: AsyncIterator[Any]) -> AsyncIterator[bytes]:
        sent = 0
        try:
            async for value in values:
                yield self.line(value)
                # A send that need not wait gives no other request a turn.
                if (sent := sent + 1) % _LINES_A_TURN == 0:
                    await asyncio.sleep(0)
        except ReachError as error:
            yield self.line(ErrorAnswer(problem_of(error)[1]))

    async def stream_response(self, send: Send) -> None:
        pinging = asyncio.create_task(self._keep_alive(send))
        try:
            await super().stream_response(send)
        finally:
            pinging.cancel()

    async def _keep_alive(self, send: Send) -> None:
        while True:
            await asyncio.sleep(_PING_EVERY)
            await send({"type": "http.response.body", "body": self.ping, "more_body": True})


class EventStream(LineStream):
    media_type, ping = SSE, b":\n\n"

    def line(self, value: Event | ErrorAnswer) -> bytes:
        if isinstance(value, ErrorAnswer):
            return b"event: error\ndata: %b\n\n" % encode(value)
        return b"id: %d\nevent: %b\ndata: %b\n\n" % (value.cursor, value.kind.encode(), encode(value))
