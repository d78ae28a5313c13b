"""Reading the producers' stream. It has a connection of its own, since it blocks and may meet any bytes."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress

from reach_fabric.fabric.store.discovery import FAILURES, command, find_primary
from reach_fabric.fabric.store.location import locate
from reach_fabric.protocols.errors import ConfigError

Entry = tuple[str, dict[bytes, bytes]]

_AT_ONCE, _BLOCK, _PATIENCE, _PAUSE = 128, 10, 30, 1


async def first_entries(url: str, app: str) -> AsyncGenerator[list[Entry], None]:
    """The head of the stream, whenever it has one, through any outage. Reading removes nothing."""
    key = f"reach:{{{app}}}:submit"
    while True:
        with suppress(*FAILURES, ConfigError):
            async with asyncio.timeout(_PATIENCE):
                connection = (await find_primary(locate(url), key)).connection
            try:
                while True:
                    async with asyncio.timeout(_PATIENCE):
                        reply = await command(
                            connection,
                            "XREAD",
                            "COUNT",
                            _AT_ONCE,
                            "BLOCK",
                            _BLOCK * 1000,
                            "STREAMS",
                            key,
                            "0",
                        )
                    if reply:
                        yield [
                            (entry_id.decode(), dict(zip(fields[::2], fields[1::2], strict=True)))
                            for entry_id, fields in reply[0][1]
                        ]
            finally:
                await connection.disconnect(nowait=True)
        await asyncio.sleep(_PAUSE)
