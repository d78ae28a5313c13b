"""A task's events as JSON Lines or server-sent events.

Each stream reads its next page from Redis only when its caller has taken the last, so a slow one holds one
page and delays nobody.
"""

import asyncio
from collections.abc import AsyncIterator

from starlette.responses import StreamingResponse
from starlette.types import Send

from reach_fabric.adapters.gateway.answers import JSON_LINES, ErrorAnswer, encode, problem_of
from reach_fabric.protocols.errors import ReachError
from reach_fabric.protocols.events import Event

SSE = "text/event-stream"

_PING_EVERY = 15
_EVENTS_A_TURN = 16
# The second keeps nginx from holding events back.
_HEADERS = {"cache-control": "no-store", "x-accel-buffering": "no"}


class EventStream(StreamingResponse):
    def __init__(self, events: AsyncIterator[Event], as_sse: bool) -> None:
        self._as_sse = as_sse
        super().__init__(self._lines(events), headers=_HEADERS, media_type=SSE if as_sse else JSON_LINES)

    async def _lines(self, events: AsyncIterator[Event]) -> AsyncIterator[bytes]:
        sent = 0
        try:
            async for event in events:
                yield self._line(b"id: %d\nevent: %b\n" % (event.cursor, event.kind.encode()), event)
                # A send that need not wait gives no other request a turn.
                if (sent := sent + 1) % _EVENTS_A_TURN == 0:
                    await asyncio.sleep(0)
        except ReachError as error:
            yield self._line(b"event: error\n", ErrorAnswer(problem_of(error)[1]))

    def _line(self, fields: bytes, value: object) -> bytes:
        return b"%bdata: %b\n\n" % (fields, encode(value)) if self._as_sse else encode(value) + b"\n"

    async def stream_response(self, send: Send) -> None:
        pinging = asyncio.create_task(self._ping(send))
        try:
            await super().stream_response(send)
        finally:
            pinging.cancel()

    async def _ping(self, send: Send) -> None:
        """Proxies drop a silent connection. JSON ignores the space before a line."""
        ping = b":\n\n" if self._as_sse else b" "
        while True:
            await asyncio.sleep(_PING_EVERY)
            await send({"type": "http.response.body", "body": ping, "more_body": True})
