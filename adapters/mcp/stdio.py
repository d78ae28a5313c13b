"""Our tools on standard input and output, for a client that starts `reach mcp`."""

from collections.abc import Sequence
from contextlib import nullcontext
from fnmatch import fnmatchcase

from mcp import types
from mcp.server import NotificationOptions
from mcp.server.stdio import stdio_server

from reach_fabric.adapters.mcp.server import Asked, make_server
from reach_fabric.adapters.mcp.serving import Desk, Guest
from reach_fabric.fabric.client.fabric import Fabric
from reach_fabric.protocols.address import PERSON


def local_guest(fabric: Fabric, name: str, key: str | None, wait: float, only: Sequence[str]) -> Guest:
    """`only` has patterns of addresses. With none, all may be reached."""

    def may_send_to(address: str) -> bool:
        return not only or any(fnmatchcase(address, pattern) for pattern in only)

    owner = f"stdio:{name}"
    may_ask_people = may_send_to(PERSON) or any(pattern.startswith(PERSON) for pattern in only)
    return Guest(owner, fabric.acting_for(owner), key or owner, wait, may_send_to, may_ask_people)


async def serve_stdio(guest: Guest) -> None:
    """Returns when the client closes our input."""
    session = guest.fabric._session
    desk = Desk(session)
    server = make_server(
        session.store.app, desk, lambda _: guest, lambda _: nullcontext(session.loop.create_future())
    )

    async def announce_changes(ctx: Asked, params: types.NotificationParams) -> None:
        """For clients from before 2026, which do not subscribe."""
        async for _ in desk.catalog.changes():
            await ctx.session.send_tool_list_changed()

    server.add_notification_handler("notifications/initialized", types.NotificationParams, announce_changes)
    options = server.create_initialization_options(NotificationOptions(tools_changed=True))
    async with stdio_server() as (reading, writing):
        try:
            await server.run(reading, writing, options)
        finally:
            desk.close()
