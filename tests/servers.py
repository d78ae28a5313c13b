"""Real HTTP and SMTP servers on loopback, with answers that a test can script.

Each takes its next answer from a script, and when that is empty gives its usual one.
"""

import asyncio
import email
import email.policy
import json
import logging
import socket
from collections import defaultdict, deque
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field

from aiohttp import web
from aiosmtpd.smtp import SMTP, AuthResult

HOST = "127.0.0.1"

CUT = object()
"""Close the connection in place of an answer."""
HANG = object()
"""Never answer."""


@contextmanager
def closed_port():
    """A port that refuses connections, held so that no other server can take it."""
    with socket.socket() as holder:
        holder.bind((HOST, 0))
        yield holder.getsockname()[1]


@dataclass
class Reply:
    status: int = 200
    headers: dict = field(default_factory=dict)
    body: str = ""


@dataclass
class HttpRequest:
    method: str
    path: str
    headers: dict
    """Names are in lower case."""
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class HttpServer:
    """`received` gets every request, whatever its answer. `usual` may be set, to play an outage.

    An answer is a status, a `Reply`, `CUT`, `HANG`, or an aiohttp handler.
    """

    def __init__(self):
        self.port = None
        self.url = None
        self.received = asyncio.Queue()
        self.usual = 200
        self._script = deque()

    def answer(self, *answers):
        self._script.extend(answers)

    async def handle(self, request):
        headers = {name.lower(): value for name, value in request.headers.items()}
        self.received.put_nowait(HttpRequest(request.method, request.raw_path, headers, await request.read()))
        answer = self._script.popleft() if self._script else self.usual
        if answer is CUT:
            request.transport.abort()
        if answer is CUT or answer is HANG:
            await asyncio.Event().wait()
        if callable(answer):
            return await answer(request)
        reply = Reply(answer) if isinstance(answer, int) else answer
        return web.Response(status=reply.status, headers=reply.headers, text=reply.body)


@asynccontextmanager
async def http_server(*, port=0, tls=None):
    """`tls` is a server's SSL context."""
    server = HttpServer()
    listener = web.Server(server.handle, handler_cancellation=True, access_log=None)
    runner = web.ServerRunner(listener, shutdown_timeout=0.01)
    await runner.setup()
    try:
        await web.TCPSite(runner, HOST, port, ssl_context=tls).start()
        server.port = runner.addresses[0][1]
        server.url = f"{'https' if tls else 'http'}://{HOST}:{server.port}/in"
        yield server
    finally:
        await runner.cleanup()


@dataclass
class Mail:
    sender: str
    recipients: list
    raw: bytes
    encrypted: bool
    login: str | None

    @property
    def message(self):
        return email.message_from_bytes(self.raw, policy=email.policy.default)

    @property
    def text(self):
        return self.message.get_body(["plain"]).get_content().replace("\r\n", "\n").removesuffix("\n")


class SmtpServer:
    """`received` gets every mail whose final dot arrived, whatever its answer.

    The commands to script are MAIL, RCPT, DATA (its answer after the final dot) and QUIT. An answer is a
    reply line, `CUT`, `HANG`, or a function that gives one. `usual` maps a command to its answer and may be
    changed, to play an outage.
    """

    def __init__(self):
        self.host = HOST
        self.port = None
        self.received = asyncio.Queue()
        self.usual = {"MAIL": "250 OK", "RCPT": "250 OK", "DATA": "250 OK", "QUIT": "221 Bye"}
        self._scripts = defaultdict(deque)

    def answer(self, command, *answers):
        self._scripts[command].extend(answers)

    async def handle_MAIL(self, connection, session, envelope, address, options):
        envelope.mail_from = address
        return await self._reply("MAIL", connection)

    async def handle_RCPT(self, connection, session, envelope, address, options):
        envelope.rcpt_tos.append(address)
        return await self._reply("RCPT", connection)

    async def handle_DATA(self, connection, session, envelope):
        encrypted = connection.transport.get_extra_info("ssl_object") is not None
        mail = Mail(envelope.mail_from, envelope.rcpt_tos, envelope.content, encrypted, session.auth_data)
        self.received.put_nowait(mail)
        return await self._reply("DATA", connection)

    async def handle_QUIT(self, connection, session, envelope):
        return await self._reply("QUIT", connection)

    async def _reply(self, command, connection):
        script = self._scripts[command]
        answer = script.popleft() if script else self.usual[command]
        answer = answer() if callable(answer) else answer
        if answer is CUT:
            connection.transport.abort()
        if answer is CUT or answer is HANG:
            await asyncio.Event().wait()
        return answer


@asynccontextmanager
async def smtp_server(*, port=0, starttls=None, tls=None, logins=None, smtputf8=True):
    """`starttls` or `tls` is a server's SSL context. `logins` maps the names it accepts to passwords."""
    server = SmtpServer()
    connections = []
    # aiosmtpd logs the whole exchange at INFO, and a deprecation of its own at each login.
    logging.getLogger("mail.log").setLevel(logging.ERROR)

    def authenticate(connection, session, envelope, mechanism, given):
        name = given.login.decode()
        accepted = (logins or {}).get(name) == given.password.decode()
        return AuthResult(success=accepted, handled=False, auth_data=name)

    def accept():
        connection = SMTP(
            server,
            hostname="localhost",
            tls_context=starttls,
            enable_SMTPUTF8=smtputf8,
            authenticator=authenticate,
            auth_require_tls=starttls is not None,
        )
        connections.append(connection)
        return connection

    listener = await asyncio.get_running_loop().create_server(accept, HOST, port, ssl=tls)
    server.port = listener.sockets[0].getsockname()[1]
    try:
        yield server
    finally:
        listener.close()
        for connection in connections:
            if connection.transport is not None:
                connection.transport.abort()
        await listener.wait_closed()
