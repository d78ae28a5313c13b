"""Posts once, within bounds of time and size, and tells a request that never left from one that may have."""

import asyncio
import functools
import os
from collections.abc import Mapping

import aiohttp
import httpx
from httpx_aiohttp import AiohttpTransport

from reach_fabric.adapters.http.answer import HttpAnswer
from reach_fabric.adapters.http.settings import HttpSettings
from reach_fabric.protocols.channel import SendFailed, excerpt

MAX_BODY = 64 * 1024

# Below the 5 seconds after which many servers hang up: a send that meets such a close is `unknown`.
_IDLE_SECONDS = 4


class HttpClient:
    """A pool of connections for one channel.

    Requests go straight to httpx's transport. `httpx.AsyncClient` would log each URL, which is a secret
    here, and spend time on cookies and redirects, which a channel must not have.
    """

    def __init__(self, settings: HttpSettings) -> None:
        self._settings = settings
        # Connecting must time out first, or a request that never left would count as `unknown`.
        self._extensions = {"timeout": {"connect": settings.timeout / 2}}
        self._parse_url = functools.lru_cache(maxsize=64)(httpx.URL)
        # The channel's `concurrency` already bounds the connections.
        limits = httpx.Limits(max_connections=None, keepalive_expiry=_IDLE_SECONDS)
        self._transport = AiohttpTransport(limits=limits)

    async def post(self, url: str, headers: Mapping[str, str], body: bytes) -> HttpAnswer:
        """The server's answer, whatever its status. Without one, raises `SendFailed`."""
        request = httpx.Request(
            "POST",
            self._parse_url(url),
            headers={"user-agent": "reach-fabric", **headers},
            content=body,
            extensions=self._extensions,
        )
        response = None
        received = bytearray()
        try:
            async with asyncio.timeout(self._settings.timeout):
                response = await self._transport.handle_async_request(request)
                await _read_start(response, received)
        except Exception as error:
            # Once the status is in, it stands, whatever becomes of the body.
            if response is None:
                failure = self._classify(error)
        if response is None:
            # Raised out here so that it has no `__context__`: the library's error may quote the URL.
            raise failure
        return HttpAnswer(response.status_code, response.headers, bytes(received[:MAX_BODY]))

    async def aclose(self) -> None:
        await self._transport.aclose()

    def _classify(self, error: Exception) -> SendFailed:
        # The transport calls a connection lost after the request a `ConnectError` too; the cause differs.
        cause = error.__cause__ if isinstance(error, httpx.TransportError) else error
        match cause:
            case aiohttp.ConnectionTimeoutError():
                return SendFailed("transient", f"cannot connect within {self._settings.timeout / 2:g} s")
            case aiohttp.ClientConnectorCertificateError():
                reason = excerpt(str(cause.certificate_error), self._settings)
                return SendFailed("transient", f"cannot connect: {reason}")
            case aiohttp.ClientConnectorError():
                reason = excerpt(_describe(cause.os_error), self._settings)
                return SendFailed("transient", f"cannot connect: {reason}")
            case aiohttp.InvalidURL():
                return SendFailed("permanent", "the URL is not valid")
            case TimeoutError():
                return SendFailed("unknown", f"no answer within {self._settings.timeout:g} s of the request")
        return SendFailed("unknown", f"no valid answer followed the request ({type(cause).__name__})")


async def _read_start(response: httpx.Response, received: bytearray) -> None:
    """Read up to `MAX_BODY`, undecoded, so that a compressed body cannot swell."""
    assert isinstance(response.stream, httpx.AsyncByteStream)
    try:
        async for chunk in response.stream:
            received += chunk
            if len(received) >= MAX_BODY:
                break
    finally:
        await response.aclose()


def _describe(error: OSError) -> str:
    # asyncio replaces the system's words for a failed connection with "Connect call failed".
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno)
    return str(error) or type(error).__name__
