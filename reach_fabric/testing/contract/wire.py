"""A loopback server that speaks HTTP/1.1 or HTTP/2, and can leave a request unanswered."""

import asyncio
import json
import socket
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal
from urllib.parse import parse_qsl

import h2.config
import h2.connection
import h2.events
import h11

Silence = Literal["hang", "hang up"]


@dataclass
class Request:
    method: str
    target: str
    headers: Mapping[str, str]
    """With names in lower case."""
    body: bytes = b""

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]

    @property
    def raw_query(self) -> str:
        return self.target.partition("?")[2]

    @property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(self.raw_query, keep_blank_values=True))

    @property
    def form(self) -> dict[str, str]:
        return dict(parse_qsl(self.body.decode(), keep_blank_values=True))

    @cached_property
    def json(self) -> Any:
        return json.loads(self.body)


@dataclass(frozen=True)
class Response:
    content: Any = b""
    """Bytes, text, or anything else as JSON."""
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)

    def encode(self) -> tuple[list[tuple[str, str]], bytes]:
        if isinstance(self.content, str | bytes):
            kind, body = (
                "text/plain",
                self.content.encode() if isinstance(self.content, str) else self.content,
            )
        else:
            kind, body = "application/json", json.dumps(self.content).encode()
        headers = {"content-type": kind, "content-length": str(len(body))}
        return list((headers | {name.lower(): value for name, value in self.headers.items()}).items()), body


Handler = Callable[[Request], Response | Silence]


@asynccontextmanager
async def serving(handle: Handler, *, http2: bool = False, listening: bool = True) -> AsyncIterator[str]:
    """Yields its URL. One that is not listening holds its port and refuses connections."""
    connections: list[_Connection] = []

    def connect() -> _Connection:
        connections.append(_Http2(handle) if http2 else _Http1(handle))
        return connections[-1]

    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        loop = asyncio.get_running_loop()
        server = await loop.create_server(connect, sock=port, backlog=1024, start_serving=listening)
        try:
            yield f"http://127.0.0.1:{port.getsockname()[1]}"
        finally:
            server.close()
            for connection in connections:
                connection.hang_up()
            await asyncio.sleep(0)


class _Connection(asyncio.Protocol):
    _transport: Any = None

    def __init__(self, handle: Handler) -> None:
        self._handle = handle

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport
        transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)

    def hang_up(self) -> None:
        if self._transport:
            self._transport.abort()

    def _answer(self, request: Request) -> Response | None:
        answer = self._handle(request)
        if answer == "hang up":
            self.hang_up()
        return answer if isinstance(answer, Response) else None


class _Http1(_Connection):
    def __init__(self, handle: Handler) -> None:
        super().__init__(handle)
        self._http = h11.Connection(h11.SERVER)

    def data_received(self, data: bytes) -> None:
        self._http.receive_data(data)
        while isinstance(event := self._http.next_event(), h11.Request | h11.Data | h11.EndOfMessage):
            if isinstance(event, h11.Request):
                headers = {name.decode(): value.decode("latin-1") for name, value in event.headers}
                self._request, self._body = (
                    Request(event.method.decode(), event.target.decode(), headers),
                    bytearray(),
                )
            elif isinstance(event, h11.Data):
                self._body += event.data
            else:
                self._request.body = bytes(self._body)
                self._respond()

    def _respond(self) -> None:
        if response := self._answer(self._request):
            headers, body = response.encode()
            events = (
                h11.Response(status_code=response.status, headers=headers),
                h11.Data(body),
                h11.EndOfMessage(),
            )
            self._transport.write(b"".join(self._http.send(event) or b"" for event in events))
            if self._http.our_state is h11.DONE:
                self._http.start_next_cycle()
            else:
                self._transport.close()


class _Http2(_Connection):
    """With prior knowledge, and answers of one frame."""

    def __init__(self, handle: Handler) -> None:
        super().__init__(handle)
        self._http = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
        self._http.initiate_connection()
        self._requests: dict[int, Request] = {}

    def data_received(self, data: bytes) -> None:
        event: Any
        for event in self._http.receive_data(data):
            if isinstance(event, h2.events.RequestReceived):
                headers = {name.decode(): value.decode("latin-1") for name, value in event.headers}
                self._requests[event.stream_id] = Request(headers[":method"], headers[":path"], headers)
            elif isinstance(event, h2.events.DataReceived):
                self._requests[event.stream_id].body += event.data
                self._http.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
            elif isinstance(event, h2.events.StreamEnded):
                self._respond(event.stream_id)
        if not self._transport.is_closing():
            self._transport.write(self._http.data_to_send())

    def _respond(self, stream: int) -> None:
        if response := self._answer(self._requests.pop(stream)):
            headers, body = response.encode()
            self._http.send_headers(stream, [(":status", str(response.status)), *headers])
            self._http.send_data(stream, body[: self._http.max_outbound_frame_size], end_stream=True)
