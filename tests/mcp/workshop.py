"""An MCP server as the official package's examples write one. `python workshop.py LOG [PORT]` runs it."""

import asyncio
import os
import sys
from pathlib import Path

from mcp import MCPError
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import INVALID_PARAMS, ToolAnnotations
from pydantic import BaseModel


class Weather(BaseModel):
    city: str
    degrees: float


def make_workshop(log: Path) -> MCPServer:
    """Each slow call writes lines to `log`, and ends once the file `LOG.go` exists."""
    server = MCPServer("workshop", log_level="WARNING")

    def note(line):
        with log.open("a") as file:
            file.write(f"{line}\n")

    async def slowly(name, ctx):
        note(name)
        await ctx.report_progress(1, 4, f"began {name}")
        try:
            while not log.with_suffix(".go").exists():
                await asyncio.sleep(0.01)
        except asyncio.CancelledError:
            note("cancelled")
            raise
        return f"{name} done"

    @server.tool(annotations=ToolAnnotations(read_only_hint=True))
    def weather(city: str) -> Weather:
        """Today's weather in a city."""
        if city == "Atlantis":
            raise ToolError("it has sunk")
        return Weather(city=city, degrees=21.5)

    @server.tool(annotations=ToolAnnotations(idempotent_hint=True))
    async def rebuild(ctx: Context) -> str:
        return await slowly("rebuild", ctx)

    @server.tool()
    async def charge(ctx: Context) -> str:
        return await slowly("charge", ctx)

    @server.tool(structured_output=False)
    def say(words: str) -> str:
        return words

    @server.tool()
    def draw() -> Image:
        return Image(data=b"PNG", format="png")

    @server.tool()
    async def learn(name: str, ctx: Context) -> None:
        server.add_tool(lambda: "new", name=name)
        await ctx.notify_tools_changed()

    @server.tool()
    def whereabouts(ctx: Context) -> dict[str, object]:
        return {"pid": os.getpid(), "env": sorted(os.environ), "meta": ctx.request_context.meta}

    @server.tool()
    def blab() -> None:
        print(f"my key is {os.environ['KEY']}", file=sys.stderr, flush=True)
        raise ToolError(f"the key {os.environ['KEY']} is wrong")

    @server.tool()
    def scold() -> None:
        raise MCPError(INVALID_PARAMS, f"the key {os.environ['KEY']} is wrong")

    @server.tool()
    async def chatter(ctx: Context) -> None:
        for number in range(400):
            await ctx.report_progress(number)

    return server


if __name__ == "__main__":
    workshop = make_workshop(Path(sys.argv[1]))
    workshop.run("streamable-http", port=int(sys.argv[2])) if sys.argv[2:] else workshop.run()
