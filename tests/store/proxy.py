"""A TCP proxy in front of a test's Redis, which loses replies and cuts connections on demand."""

import asyncio
from contextlib import asynccontextmanager, suppress
from urllib.parse import unquote, urlsplit


class Proxy:
    def __init__(self, socket_path):
        self._socket_path, self._transports = socket_path, set()
        self.url = None
        self.swallows_replies = self.refuses = False
        self.swallowed = asyncio.Event()
        self.replies_before_swallowing = 0

    def cut(self):
        for transport in self._transports:
            transport.abort()
        self._transports.clear()

    async def serve(self, client_reader, client_writer):
        if self.refuses:
            return client_writer.transport.abort()
        server_reader, server_writer = await asyncio.open_unix_connection(self._socket_path)
        self._transports |= {client_writer.transport, server_writer.transport}
        return await asyncio.gather(
            self._pipe(client_reader, server_writer, False), self._pipe(server_reader, client_writer, True)
        )

    async def _pipe(self, reader, writer, carries_replies):
        with suppress(OSError):
            while data := await reader.read(65536):
                if carries_replies and self.swallows_replies and self.replies_before_swallowing <= 0:
                    self.swallowed.set()
                else:
                    self.replies_before_swallowing -= carries_replies
                    writer.write(data)
        writer.close()


@asynccontextmanager
async def proxy_to(redis_url):
    proxy = Proxy(unquote(urlsplit(redis_url).path))
    listener = await asyncio.start_server(proxy.serve, "127.0.0.1", 0)
    proxy.url = f"redis://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
    try:
        yield proxy
    finally:
        listener.close()
        proxy.cut()
