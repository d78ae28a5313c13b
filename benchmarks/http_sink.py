"""A provider that accepts every POST, in a process of its own. It prints its port.

A GET answers with the number of POSTs, and of different messages among them, since the last GET.
"""

import asyncio
import re

import uvloop

_LENGTH = re.compile(rb"content-length: *(\d+)", re.I)
_NUMBER = re.compile(rb"message (\d+):")
_ACCEPTED = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"

numbers: list[bytes | None] = []


class Sink(asyncio.Protocol):
    def connection_made(self, transport: asyncio.Transport) -> None:
        self._transport, self._received = transport, b""

    def data_received(self, data: bytes) -> None:
        self._received += data
        head, complete, body = self._received.partition(b"\r\n\r\n")
        length = _LENGTH.search(head)
        if not complete or len(body) < int(length[1] if length else 0):
            return
        self._received = b""
        if head.startswith(b"POST"):
            number = _NUMBER.search(body)
            numbers.append(number and number[1])
            self._transport.write(_ACCEPTED)
        else:
            counts = b"%d %d" % (len(numbers), len(set(numbers) - {None}))
            numbers.clear()
            self._transport.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(counts), counts))


async def serve() -> None:
    server = await asyncio.get_running_loop().create_server(Sink, "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve())
