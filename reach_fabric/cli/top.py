"""`reach top`."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import count

from rich.console import Group
from rich.live import Live

from reach_fabric.cli.output import err, out, print_json
from reach_fabric.cli.place import Place
from reach_fabric.cli.status import queue_table, totals_of
from reach_fabric.fabric.client.fabric import Fabric
from reach_fabric.protocols.errors import Rejected
from reach_fabric.protocols.health import HealthTable, Overview


@dataclass(frozen=True)
class Look:
    overview: Overview
    health: HealthTable
    done_per_second: dict[str, float]
    """By address, over the last few seconds."""


_SMOOTHING = 5
"""Seconds. Hosts report their counts only with each renewal of their lease."""


async def _looks(fabric: Fabric, every: float, most: int | None) -> AsyncIterator[Look]:
    past = list[tuple[float, dict[str, int]]]()
    for number in range(most) if most else count():
        await asyncio.sleep(every if number else 0)
        try:
            overview, health, now = await fabric.overview(), await fabric.health(), time.monotonic()
        except Rejected as error:
            err.print(str(error), style="red")
            continue
        done = {host.token: host.tally.succeeded for queue in overview.queues for host in queue.hosts}
        past = [*past[-max(round(_SMOOTHING / every), 1) :], (now, done)]
        (then, before), rates = past[0], dict[str, float]()
        for queue in overview.queues if now > then else ():
            gained = sum(done[host.token] - before.get(host.token, 0) for host in queue.hosts)
            rates[queue.address] = round(gained / (now - then), 1)
        yield Look(overview, health, rates)


def _shown(look: Look) -> Group:
    return Group(queue_table(look.overview, look.health, look.done_per_second), "", totals_of(look.overview))


async def watch(place: Place, every: float, most: int | None, as_json: bool) -> int:
    # Ctrl-C is how it is meant to end.
    with suppress(asyncio.CancelledError):
        async with place.open() as fabric:
            if as_json or not out.is_terminal:
                async for look in _looks(fabric, every, most):
                    print_json(look) if as_json else out.print(_shown(look), "")
                return 0
            with Live(console=out, auto_refresh=False) as live:
                async for look in _looks(fabric, every, most):
                    live.update(_shown(look), refresh=True)
    return 0
