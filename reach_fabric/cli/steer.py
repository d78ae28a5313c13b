"""`reach pause`, `reach resume` and `reach scale`."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from reach_fabric.cli.output import out, print_json
from reach_fabric.cli.place import Place
from reach_fabric.fabric.client.fabric import Fabric
from reach_fabric.protocols.health import QueueOverview

_SCALING_PATIENCE = 15


async def set_paused(place: Place, addresses: Sequence[str], paused: bool, as_json: bool) -> int:
    async with place.open(even_if_stopped=True) as fabric:
        await (fabric.pause if paused else fabric.resume)(*addresses)
        now_paused = sorted(queue.address for queue in (await fabric.overview()).queues if queue.paused)
    if as_json:
        print_json({"paused": now_paused})
    else:
        out.print(
            f"Paused: {', '.join(now_paused)}. Their tasks wait." if now_paused else "Nothing is paused."
        )
    return 0


async def _queue(fabric: Fabric, address: str) -> QueueOverview:
    return next(queue for queue in (await fabric.overview()).queues if queue.address == address)


async def scale(place: Place, address: str, replicas: str, as_json: bool) -> int:
    async with place.open(even_if_stopped=True) as fabric:
        await fabric.scale(address, None if replicas.strip().lower() == "default" else replicas)
        queue = await _queue(fabric, address)
        wanted = queue.scale or queue.replicas
        with suppress(TimeoutError):
            async with asyncio.timeout(_SCALING_PATIENCE if queue.up else 0):
                while not wanted.least <= len((queue := await _queue(fabric, address)).hosts) <= wanted.most:
                    await asyncio.sleep(0.1)
    if as_json:
        print_json(
            {"address": address, "least": wanted.least, "most": wanted.most, "running": len(queue.hosts)}
        )
    else:
        out.print(f"{address} is to have {wanted} replicas, and has {len(queue.hosts)} now.")
    return 0
