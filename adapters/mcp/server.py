"""Our tools as a server of the official package, for either transport."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib.metadata import version
from typing import Any

from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged

from reach_fabric.adapters.mcp.serving import Call, Desk, Guest

Asked = ServerRequestContext[Any, Any]
Stopping = Callable[[Asked], AbstractContextManager[asyncio.Future[Any]]]
"""Gives a request's `Call.stop`, for as long as it is served."""

INSTRUCTIONS = (
    "Each call is a durable task. One that outlasts the call returns the state 'pending' and a task_id, and "
    "goes on: get its result with task_result, even hours later, or stop it with cancel_task."
)


def make_server(app: str, desk: Desk, guest_of: Callable[[Asked], Guest], stopping: Stopping) -> Server[Any]:
    async def list_tools(ctx: Asked, params: types.PaginatedRequestParams | None) -> types.ListToolsResult:
        return types.ListToolsResult(tools=await desk.tools(guest_of(ctx)))

    async def call_tool(ctx: Asked, params: types.CallToolRequestParams) -> types.CallToolResult:
        meta = ctx.meta or {}
        report = None if meta.get("progress_token") is None else ctx.session.report_progress
        with stopping(ctx) as stop:
            return await desk.serve(
                Call(guest_of(ctx), params.name, params.arguments or {}, meta, report, stop)
            )

    async def listen(
        ctx: Asked, params: types.SubscriptionsListenRequestParams
    ) -> types.SubscriptionsListenResult:
        """The store is watched only while someone listens."""
        handler = ListenHandler(bus := InMemorySubscriptionBus())

        async def announce() -> None:
            async for _ in desk.catalog.changes():
                await bus.publish(ToolsListChanged())

        watch = asyncio.create_task(announce())
        try:
            with stopping(ctx) as stop:
                stop.add_done_callback(lambda _: handler.close())
                return await handler(ctx, params)
        finally:
            watch.cancel()

    return Server(
        app,
        version=version("reach-fabric"),
        instructions=INSTRUCTIONS,
        # No argument travels as a header. Without this, the library would list the tools at every call.
        get_tool_input_schema=lambda _: None,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        on_subscriptions_listen=listen,
    )
