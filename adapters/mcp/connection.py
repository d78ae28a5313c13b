"""One host's hold on a remote server: it connects, follows the list of tools, and says when it is down."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any

import msgspec
from mcp import Client, MCPError, types
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from opentelemetry import context as otel_context
from opentelemetry import trace

from reach_fabric.adapters.mcp.secrets import Secrets, hidden_from_library_logs, hidden_from_library_spans
from reach_fabric.adapters.mcp.transports import CONNECT_TIMEOUT, HttpStatus, over_http, over_stdio
from reach_fabric.fabric.client.tools import Listing, RemoteDescription, tool_name
from reach_fabric.fabric.session import Session
from reach_fabric.fabric.store.tools import offer_tools
from reach_fabric.protocols.errors import ReachError, Rejected
from reach_fabric.protocols.identity import random_id
from reach_fabric.protocols.mcp import McpServer
from reach_fabric.protocols.wording import clip, inert

logger = logging.getLogger("reach_fabric")

MOST_TOOLS, MOST_PAGES, LARGEST_LIST = 2000, 2000, 4 * 2**20
_START_TIMEOUT = 120
"""Seconds for a program's first answer. It may have to install itself."""
_FIRST_PAUSE, _LONGEST_PAUSE, _BETWEEN_CHECKS = 0.1, 10, 0.05


class Connection:
    def __init__(self, address: str, server: McpServer, secrets: Secrets, session: Session) -> None:
        self._address, self._server, self._secrets, self._session = address, server, secrets, session
        self.client: Client | None = None
        """None while the server is down."""
        self.tools: dict[str, types.Tool] = {}
        self.trouble = "it is starting"
        self.was_tried = asyncio.Event()
        self._last_line = ""
        self._calls, self._is_idle, self._is_due = 0, asyncio.Event(), asyncio.Event()

    def check_now(self) -> None:
        self._is_due.set()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self._calls += 1
        self._is_idle.clear()
        try:
            yield
        finally:
            self._calls -= 1
            if not self._calls:
                self._is_idle.set()

    def explain(self, error: BaseException) -> str:
        """With no secret and no traceback."""
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error.__cause__, HttpStatus):
            error = error.__cause__
        if isinstance(error, TimeoutError):
            return "it did not answer in time"
        text = (
            str(error)
            if isinstance(error, MCPError | HttpStatus | ReachError)
            else f"{type(error).__name__}: {error}"
        )
        return clip(" ".join(self._secrets.hide(text).split()), 500)

    async def keep_up(self) -> None:
        _trace_nothing()
        pause, clock = _FIRST_PAUSE, self._session.loop.time
        with hidden_from_library_logs(self._secrets):
            while True:
                began = clock()
                try:
                    async with self._connected() as client, asyncio.TaskGroup() as group:
                        group.create_task(self._listen(client))
                        await self._follow(client)
                except Exception as error:
                    # The library's clean-up may raise over our cancellation.
                    if (task := asyncio.current_task()) and task.cancelling():
                        raise asyncio.CancelledError from None
                    await self._report_down(error)
                finally:
                    self.client = None
                pause = _FIRST_PAUSE if clock() - began > _LONGEST_PAUSE else min(2 * pause, _LONGEST_PAUSE)
                await asyncio.sleep(min(pause, self._server.check_every))

    @asynccontextmanager
    async def _connected(self) -> AsyncIterator[Client]:
        server, self._last_line = self._server, ""
        if server.url:
            # A result is often sent twice over, as text and as structure.
            transport = over_http(server, server.url.get_secret_value(), 3 * self._session.limits.payload)
        else:
            transport = over_stdio(server, self._on_line, self.check_now)
        transport = hidden_from_library_spans(transport, self._secrets)
        client = Client(transport, message_handler=self._on_message, cache=None, validate_tool_results=False)
        async with asyncio.timeout(2 * CONNECT_TIMEOUT if server.url else _START_TIMEOUT) as starting, client:
            starting.reschedule(None)
            yield client

    def _on_line(self, line: str) -> None:
        self._last_line = inert(clip(self._secrets.hide(line), 1000))
        logger.info("%s: %s", self._address, self._last_line)

    async def _on_message(self, message: Any) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self.check_now()

    async def _listen(self, client: Client) -> None:
        """Older servers tell of changes unasked. With none of that, the regular check finds them."""
        tools = client.server_capabilities.tools
        while client.protocol_version in MODERN_PROTOCOL_VERSIONS and tools and tools.list_changed:
            with suppress(Exception):
                async with client.listen(tools_list_changed=True) as changes:
                    # For what changed before the stream was open.
                    self.check_now()
                    async for _ in changes:
                        self.check_now()
            self.check_now()
            await asyncio.sleep(self._server.check_every)

    async def _follow(self, client: Client) -> None:
        while True:
            self._is_due.clear()
            try:
                async with asyncio.timeout(2 * CONNECT_TIMEOUT):
                    tools = await self._list(client)
                await self._report_up(client, tools)
            except Exception as error:
                self.client = None
                if not self._calls:
                    raise
                # It may only be busy with those calls, which a new connection would cut off.
                await self._report_down(error)
                await self._is_idle.wait()
                continue
            with suppress(TimeoutError):
                async with asyncio.timeout(self._server.check_every):
                    await self._is_due.wait()
                    await asyncio.sleep(_BETWEEN_CHECKS)

    async def _list(self, client: Client) -> dict[str, types.Tool]:
        tools, cursor, wanted = dict[str, types.Tool](), None, self._server.tools
        for _ in range(MOST_PAGES):
            page = await client.list_tools(cursor=cursor)
            tools |= {tool.name: tool for tool in page.tools if wanted is None or tool.name in wanted}
            if len(tools) > MOST_TOOLS:
                raise Rejected(f"it lists over {MOST_TOOLS:,} tools. Name those you need under `tools`.")
            if not (cursor := page.next_cursor):
                return tools
        raise Rejected(f"its list of tools does not end within {MOST_PAGES:,} pages")

    def _describe(self, tool: types.Tool) -> RemoteDescription:
        name, about = tool_name(f"{self._address}:{tool.name}"), tool.description or tool.title or ""
        parameters = {"type": "object", "properties": {}, **tool.input_schema}
        return RemoteDescription(
            name, self._address, self._secrets.hide(about), parameters, None, False, remote=tool.name
        )

    async def _report_up(self, client: Client, tools: dict[str, types.Tool]) -> None:
        is_news = self.client is None or tools != self.tools
        if is_news:
            offered = msgspec.json.encode(Listing([self._describe(tool) for tool in tools.values()]))
            if len(offered) > LARGEST_LIST:
                raise Rejected("its list of tools is over 4 MiB. Name those you need under `tools`.")
            if self.client is None and self.was_tried.is_set():
                logger.info("%s is up again", self._address)
            self.client, self.tools, self.trouble = client, tools, ""
            await offer_tools(self._session.store, self._address, offered.decode())
        self.was_tried.set()

    async def _report_down(self, error: BaseException) -> None:
        trouble, self.client = self.explain(error), None
        if trouble != self.trouble:
            said = f". It last wrote: {self._last_line}" if self._last_line else ""
            logger.warning("%s is down: %s%s", self._address, inert(trouble), said)
        self.trouble = trouble
        # The next try reports it again.
        with suppress(ReachError):
            await offer_tools(self._session.store, self._address, None)
        self.was_tried.set()


def _trace_nothing() -> None:
    """The library makes a span of every request, and each check would be a trace of its own."""
    unsampled = trace.SpanContext(int(random_id(), 16), 1, is_remote=False)
    otel_context.attach(trace.set_span_in_context(trace.NonRecordingSpan(unsampled)))
