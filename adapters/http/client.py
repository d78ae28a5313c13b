"""Sends once, within bounds of time and size, and tells a request that never left from one that may have."""

import asyncio
import functools
import logging
import os
import ssl
from collections.abc import Mapping
from contextlib import suppress

import aiohttp
import httpx
from httpx_aiohttp import AiohttpTransport
from opentelemetry import trace

from reach_fabric.adapters.http.answer import HttpAnswer
from reach_fabric.adapters.http.encoding import Fields, json_bytes, url_encoded
from reach_fabric.adapters.http.settings import HttpSettings
from reach_fabric.protocols.channel import SendFailed, excerpt, redact

MAX_BODY = 256 * 1024

# Below the 5 seconds after which many servers hang up: a send that meets such a close is `unknown`.
_IDLE_SECONDS = 4
# APNs takes frequent reconnecting for an attack. Routers forget a connection that is idle much longer.
_IDLE_HTTP2 = 240

_tracer = trace.get_tracer("reach_fabric")


class HttpClient:
    """A pool of connections for one channel.

    Requests go straight to httpx's transport. `httpx.AsyncClient` would log each URL, which is a secret
    here, and spend time on cookies and redirects, which a channel must not have.
    """

    def __init__(self, settings: HttpSettings, *, http2: bool = False) -> None:
        self._settings = settings
        # Connecting must time out first, or a request that never left would count as `unknown`.
        self._extensions = {"timeout": {"connect": settings.timeout / 2, "pool": settings.timeout / 2}}
        self._parse_url = functools.lru_cache(maxsize=64)(httpx.URL)
        self._http2 = http2
        self._transport = _new_transport(http2)
        self._retired: set[asyncio.Task[None]] = set()

    async def request(
        self,
        method: str,
        url: str,
        *,
        headers: Mapping[str, str] | None = None,
        query: Fields | None = None,
        json: object = None,
        form: Fields | None = None,
        body: bytes = b"",
        connect_to: str | None = None,
    ) -> HttpAnswer:
        """The server's answer, whatever its status. Without one, raises `SendFailed`.

        With the IP address `connect_to`, the URL's host is not looked up.
        """
        usual = {"user-agent": "reach-fabric"}
        if json is not None:
            body, usual["content-type"] = json_bytes(json), "application/json; charset=utf-8"
        elif form is not None:
            body, usual["content-type"] = url_encoded(form).encode(), "application/x-www-form-urlencoded"
        for name, value in (headers or {}).items():
            if not (value.isascii() and value.isprintable()):
                raise SendFailed("permanent", f"the header {name} must be one line of ASCII")
            usual[name.lower()] = value
        if query and (fields := url_encoded(query)):
            url += ("&" if "?" in url else "?") + fields
        request = None
        with suppress(httpx.InvalidURL):
            request = httpx.Request(
                method, self._parse_url(url), headers=usual, content=body, extensions=self._extensions
            )
        if request is None:
            raise SendFailed("permanent", "the URL is not valid")
        if connect_to:
            _pin(request, connect_to)
        if not trace.get_current_span().is_recording():
            return await self._exchange(request)
        return await self._traced_exchange(request)

    async def _traced_exchange(self, request: httpx.Request) -> HttpAnswer:
        # The path and the query are left out, since either may be the secret, or a person's address.
        host = redact(request.url.host, self._settings)
        attributes = {"http.request.method": request.method, "server.address": host}
        span = _tracer.start_span(request.method, kind=trace.SpanKind.CLIENT, attributes=attributes)
        try:
            answer = await self._exchange(request)
        except SendFailed as failure:
            span.set_attribute("error.type", failure.kind)
            span.set_status(trace.StatusCode.ERROR, failure.message)
            raise
        else:
            span.set_attribute("http.response.status_code", answer.status)
            if answer.status >= 400:
                span.set_attribute("error.type", str(answer.status))
                span.set_status(trace.StatusCode.ERROR)
            return answer
        finally:
            span.end()

    async def _exchange(self, request: httpx.Request) -> HttpAnswer:
        transport, response = self._transport, None
        received = bytearray()
        try:
            async with asyncio.timeout(self._settings.timeout):
                response = await transport.handle_async_request(request)
                await _read_start(response, received)
        except Exception as error:
            # Once the status is in, it stands, whatever becomes of the body.
            if response is None:
                failure = self._classify(error)
            if self._http2 and isinstance(error, TimeoutError) and transport is self._transport:
                self._reconnect()
        if response is None:
            # Raised out here so that it has no `__context__`: the library's error may quote the URL.
            raise failure
        return HttpAnswer(response.status_code, response.headers, bytes(received[:MAX_BODY]))

    async def aclose(self) -> None:
        for task in self._retired:
            task.cancel()
        await asyncio.gather(*self._retired, return_exceptions=True)
        await self._transport.aclose()

    def _reconnect(self) -> None:
        """httpx keeps an HTTP/2 connection that has gone silent, and every later request would share it."""
        old, self._transport = self._transport, _new_transport(self._http2)
        self._retired.add(task := asyncio.create_task(_close_after(self._settings.timeout, old)))
        task.add_done_callback(self._retired.discard)

    def _classify(self, error: Exception) -> SendFailed:
        if self._http2 and isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.PoolTimeout):
            reason = excerpt(str(error) or type(error).__name__, self._settings)
            return SendFailed("transient", f"cannot connect: {reason}")
        # With aiohttp, a connection lost after the request is a `ConnectError` too; the cause differs.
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


def _pin(request: httpx.Request, address: str) -> None:
    """The certificate is still held to the URL's host, so the connection must serve no other."""
    request.headers.update({"host": request.url.netloc.decode(), "connection": "close"})
    if request.url.scheme == "https":
        request.extensions = {**request.extensions, "sni_hostname": request.url.raw_host.decode()}
    request.url = request.url.copy_with(host=address)


def _new_transport(http2: bool) -> httpx.AsyncBaseTransport:
    # The channel's `concurrency` already bounds the connections.
    limits = httpx.Limits(max_connections=None, keepalive_expiry=_IDLE_HTTP2 if http2 else _IDLE_SECONDS)
    if not http2:
        return AiohttpTransport(verify=_tls(http2), limits=limits)
    _hide_headers_from_logs()
    return httpx.AsyncHTTPTransport(verify=_tls(http2), http1=False, http2=True, limits=limits)


async def _close_after(seconds: float, transport: httpx.AsyncBaseTransport) -> None:
    """By then its other requests have ended."""
    try:
        await asyncio.sleep(seconds)
    finally:
        await transport.aclose()


def _tls(http2: bool) -> ssl.SSLContext:
    return _load_certificates(http2, os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


@functools.cache
def _load_certificates(*differences: object) -> ssl.SSLContext:
    """It is slow, so channels share the result. HTTP/2 has its own, since httpx changes what it offers."""
    return httpx.create_ssl_context()


def _hide_headers_from_logs() -> None:
    """At the debug level, hpack logs every header that it encodes, credentials included."""
    for name in ("hpack.hpack", "hpack.table"):
        logging.getLogger(name).setLevel(logging.INFO)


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
