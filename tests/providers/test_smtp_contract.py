"""The contract suite against a real SMTP server."""

import asyncio
import base64
from contextlib import ExitStack, asynccontextmanager

from reach_fabric.adapters.channels.smtp import SmtpChannel
from reach_fabric.testing.contract import Accepted, ChannelContract, Request, Response, StandIn
from tests.servers import CUT, HANG, HOST, closed_port, smtp_server

SENDER, PASSWORD = "bot@example.com", "a-long-password"


class SmtpStandIn(StandIn):
    """Each mail is a request with its headers, and a response's status and content are an SMTP reply."""

    adapter = SmtpChannel
    address = "ed@example.com"
    says_how_long = False

    def settings(self):
        return {"host": HOST, "port": self.port, "sender": SENDER, "password": PASSWORD}

    def wrong_settings(self):
        return {"password": "another-password"}

    def throttled(self):
        return Response("4.7.28 unusual rate of mail", 421)

    def errors(self):
        return [(Response("4.3.0 local error", 451), "transient"), (Response("5.7.1 spam", 554), "permanent")]

    def handle(self, mail):
        login = base64.b64encode(f"\0{mail.login}\0{PASSWORD}".encode()).decode()
        headers = {name.lower(): str(value) for name, value in mail.message.items()}
        self.requests.append(request := Request("DATA", "", headers | {"authorization": f"PLAIN {login}"}))
        fault = self._faults.pop(0) if self._faults else None
        if fault and not isinstance(fault, str):
            reply = fault(request) if callable(fault) else fault
            return f"{reply.status} {reply.content}"
        self.accepted.append(Accepted(headers["message-id"], mail.text, [], [], None, None, None, request))
        if fault:
            self.fell_silent.set()
        return {None: "250 OK", "hang": HANG, "hang up": CUT}[fault]

    @asynccontextmanager
    async def running(self, *, listening=True):
        self.requests, self.accepted, self.issued, self._faults, self._channels = [], [], [], [], []
        self.fell_silent = asyncio.Event()
        async with smtp_server(logins={SENDER: PASSWORD}) as server:
            with ExitStack() as stack:
                server.usual["DATA"] = lambda: self.handle(server.received.get_nowait())
                self.port = server.port if listening else stack.enter_context(closed_port())
                self.open_channel(self.settings())
                yield self


class TestSmtp(ChannelContract):
    stand_in = SmtpStandIn

    # Mail has no pings, and SMTP no pages.
    test_text_mentions_nobody = None
    test_an_html_error_page_can_be_retried = None
    test_an_html_page_inside_http_200_is_no_success = None
