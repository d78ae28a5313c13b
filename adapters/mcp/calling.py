"""One call of a remote tool, and what becomes of its task."""

import asyncio
import contextvars
import math
import time
from contextlib import suppress
from typing import Any

import httpx2
from mcp import Client, MCPError, types
from mcp.shared.exceptions import SessionNotFoundError
from opentelemetry import context as otel_context
from opentelemetry import trace

from reach_fabric.adapters.mcp.connection import Connection
from reach_fabric.adapters.mcp.secrets import Secrets
from reach_fabric.adapters.mcp.transports import HttpStatus
from reach_fabric.fabric.host.context import Context
from reach_fabric.fabric.host.signals import claim_of, session_of
from reach_fabric.fabric.store.tools import begin_effect, void_effect
from reach_fabric.protocols.mcp import McpServer, ToolCall
from reach_fabric.protocols.outcomes import Ended, Permanent, Retry
from reach_fabric.protocols.wording import clip, suggest

_NEVER_CONNECTED = httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.PoolTimeout
_NOT_TAKEN = (types.INVALID_PARAMS, types.METHOD_NOT_FOUND, types.HEADER_MISMATCH)
_FREE_NOTES = 200
"""After this many of one call, one a second is kept."""


class CallFailed(Exception):
    """Another attempt is safe, and may go better."""


class Caller:
    def __init__(self, connection: Connection, server: McpServer, secrets: Secrets) -> None:
        self._connection, self._server, self._secrets = connection, server, secrets

    async def call(self, ctx: Context, call: ToolCall) -> Any:
        connection, store = self._connection, session_of(ctx).store
        if (client := connection.client) is None:
            raise Retry(f"the server is down: {connection.trouble}")
        if (tool := connection.tools.get(call.tool)) is None:
            raise Permanent(
                f"it has no tool {clip(call.tool, 100)!r}. {suggest(call.tool, connection.tools)}"
            )
        with connection.in_use():
            if self._is_idempotent(tool):
                return await self._attempt(ctx, client, call, is_idempotent=True)
            if not await begin_effect(store, *claim_of(ctx)):
                raise _in_doubt(call, "its actor stopped during the call")
            try:
                return await self._attempt(ctx, client, call, is_idempotent=False)
            except (Retry, CallFailed, Permanent):
                void_effect(store, *claim_of(ctx))
                raise

    def _is_idempotent(self, tool: types.Tool) -> bool:
        hints = tool.annotations
        hinted = bool(hints and (hints.read_only_hint or hints.idempotent_hint))
        return self._server.idempotent.get(tool.name, hinted)

    async def _attempt(self, ctx: Context, client: Client, call: ToolCall, is_idempotent: bool) -> Any:
        # The library's tasks serve the whole connection, so they must not count as this handler's branches.
        apart = contextvars.Context()
        apart.run(otel_context.attach, otel_context.get_current())
        try:
            result = await asyncio.create_task(self._send(ctx, client, call), context=apart)
        except Exception as error:
            raise self._verdict(error, call, is_idempotent, ctx.attempt) from None
        if result.is_error:
            said = _text_of(result) or "it gave no reason"
            raise Permanent(f"the tool {call.tool} failed: {self._secrets.hide(said)}")
        return _value_of(result)

    async def _send(self, ctx: Context, client: Client, call: ToolCall) -> types.CallToolResult:
        # With no span of our own, the caller's trace still goes on.
        parent, _, state = (ctx._attempt.envelope.trace or "").partition(" ")
        meta: Any = {}
        if parent and not trace.get_current_span().get_span_context().is_valid:
            meta = {"traceparent": parent, **({"tracestate": state} if state else {})}
        async with asyncio.timeout(self._server.timeout):
            return await client.call_tool(
                call.tool, call.arguments, progress_callback=_Notes(ctx, self._secrets).add, meta=meta
            )

    def _verdict(self, error: Exception, call: ToolCall, is_idempotent: bool, attempt: int) -> Exception:
        self._connection.check_now()
        why, cause = self._connection.explain(error), error.__cause__
        if isinstance(error, TimeoutError):
            why = f"it gave no result within the timeout of {self._server.timeout:g} seconds"
        # A failed GET only tried to resume a call that the server already had.
        was_posting = isinstance(cause, httpx2.RequestError) and cause.request.method == "POST"
        if isinstance(error, SessionNotFoundError) or (was_posting and isinstance(cause, _NEVER_CONNECTED)):
            return Retry(f"the server is down: {why}")
        if was_posting and isinstance(cause, HttpStatus):
            if cause.status in (429, 503):
                return Retry(f"the server is busy: {why}", after=cause.retry_after or 1)
            if cause.status in (401, 403):
                return CallFailed(f"the server refused our credentials: {why}")
        if isinstance(error, MCPError) and error.code in _NOT_TAKEN:
            return Permanent(f"the server refused the call of {call.tool}: {why}")
        if not is_idempotent:
            return _in_doubt(call, why)
        # Failures in an outage spend no attempt, but this call may be what brings the server down.
        return (Permanent if attempt > self._server.attempts else CallFailed)(f"{call.tool}: {why}")


class _Notes:
    """A server's progress as its task's. Each note is stored, so a flood is thinned out."""

    def __init__(self, ctx: Context, secrets: Secrets) -> None:
        self._ctx, self._secrets = ctx, secrets
        self._count, self._noted_at = 0, 0.0

    async def add(self, progress: float, total: float | None, message: str | None) -> None:
        if self._count >= _FREE_NOTES and time.monotonic() < self._noted_at + 1:
            return
        self._count, self._noted_at = self._count + 1, time.monotonic()
        fraction = min(progress / total, 1) if total and total > 0 and 0 <= progress < math.inf else None
        figures = f"{progress:g} of {total:g}" if total else f"{progress:g}"
        # A note that comes after the task's end is dropped.
        with suppress(asyncio.CancelledError):
            self._ctx.progress(self._secrets.hide(message) if message else figures, fraction=fraction)


def _in_doubt(call: ToolCall, why: str) -> Ended:
    """A handoff might do the same thing again, so there is none."""
    return Ended(
        "error",
        f"it is not known whether the tool {call.tool} took effect: {why}. "
        "It is not idempotent, so it was not called again.",
    )


def _text_of(result: types.CallToolResult) -> str:
    return "\n".join(block.text for block in result.content if isinstance(block, types.TextContent))


def _value_of(result: types.CallToolResult) -> Any:
    """Text beside a structure repeats it. Anything else would be lost, so then all is kept."""
    if all(isinstance(block, types.TextContent) for block in result.content):
        return _text_of(result) if result.structured_content is None else result.structured_content
    whole = {
        "content": [
            block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in result.content
        ]
    }
    return (
        whole
        if result.structured_content is None
        else {**whole, "structuredContent": result.structured_content}
    )
