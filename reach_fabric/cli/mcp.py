"""`reach mcp`."""

import signal
from typing import TYPE_CHECKING, Annotated

import typer

from reach_fabric.cli.common import AppName, DataDir, RedisUrl, finish

if TYPE_CHECKING:
    from reach_fabric.cli.place import Place


def mcp(
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="ADDRESS", help="Serve only this agent or person:ID. Repeatable; takes *."),
    ] = None,
    name: Annotated[str, typer.Option(help="Clients of one name share their tasks.")] = "local",
    key: Annotated[str | None, typer.Option(help="For agents that keep state. Default: stdio:NAME.")] = None,
    wait: Annotated[
        float | None,
        typer.Option(help="Seconds after which a call returns its task as pending. Default: 45."),
    ] = None,
    redis: RedisUrl = None,
    data_dir: DataDir = None,
    app: AppName = None,
) -> None:
    """Serve a running app's agents, and asking its people, as MCP tools on standard input and output."""
    from reach_fabric.cli.place import Place

    # A thread that reads standard input cannot be interrupted, and there is nothing to clean up.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    finish(_serve(Place(redis, data_dir, app), name, key, wait, only or []), as_json=False)


async def _serve(place: "Place", name: str, key: str | None, wait: float | None, only: list[str]) -> int:
    from reach_fabric.adapters.mcp.extra import require_package
    from reach_fabric.protocols.mcp import check_wait

    require_package("`reach mcp`")
    from reach_fabric.adapters.mcp.stdio import local_guest, serve_stdio

    seconds = check_wait(wait)
    async with place.open() as fabric:
        await serve_stdio(local_guest(fabric, name, key, seconds, only))
    return 0
