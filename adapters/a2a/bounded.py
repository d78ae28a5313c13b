"""A transport that reads no more of an answer, or of one streamed event, than a payload can be."""

from collections.abc import AsyncIterator

import httpx
from httpx_aiohttp import AiohttpTransport

from reach_fabric.protocols.limits import Limits
from reach_fabric.protocols.outcomes import Permanent

_IDLE_SECONDS = 4
_WRAPPING = 2
"""Base64 and JSON's escapes make an answer larger than the result in it."""


class _BoundedStream(httpx.AsyncByteStream):
    def __init__(self, stream: httpx.AsyncByteStream, most: int, has_events: bool) -> None:
        self._stream, self._most, self._has_events = stream, most, has_events

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            ends_event = self._has_events and (b"\n\n" in chunk or b"\n\r\n" in chunk)
            size = 0 if ends_event else size + len(chunk)
            if size > self._most:
                raise Permanent(
                    f"the remote agent's answer is over {self._most:,} bytes (see limits.payload)"
                )
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


class BoundedTransport(AiohttpTransport):
    def __init__(self) -> None:
        super().__init__(limits=httpx.Limits(max_connections=None, keepalive_expiry=_IDLE_SECONDS))
        self.largest_payload: int = Limits().payload

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        response = await super().handle_async_request(request)
        if response.headers.get("content-encoding", "identity") != "identity":
            await response.aclose()
            raise Permanent("the remote agent compressed its answer, although it was asked not to")
        assert isinstance(response.stream, httpx.AsyncByteStream)
        has_events = response.headers.get("content-type", "").startswith("text/event-stream")
        response.stream = _BoundedStream(response.stream, _WRAPPING * self.largest_payload, has_events)
        return response
