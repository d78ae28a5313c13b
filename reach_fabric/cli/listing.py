"""`reach tasks`."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

from reach_fabric.cli.output import out, print_json
from reach_fabric.cli.place import Place
from reach_fabric.fabric.client.explain import why_waiting
from reach_fabric.fabric.client.search import LONGEST_PAGE
from reach_fabric.protocols.events import Status
from reach_fabric.protocols.wording import clip, duration, inert


async def list_tasks(place: Place, wanted: Mapping[str, Any], limit: int, as_json: bool) -> int:
    found, after = list[Status](), None
    async with place.open(even_if_stopped=True) as fabric:
        while len(found) < limit:
            page = await fabric.tasks(limit=min(limit - len(found), LONGEST_PAGE), after=after, **wanted)
            found += page.tasks
            if not (after := page.next):
                break
    if as_json:
        print_json(found)
    elif found:
        show_tasks(found)
    else:
        out.print("No task matches.")
    return 0


def show_tasks(statuses: Iterable[Status]) -> None:
    """One line each, since a table would cut or fold what a reader copies."""
    rows = [("task", "state", "for", "address", ""), *map(_row, statuses)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        out.print("  ".join(map(str.ljust, row, widths)).rstrip())


def _row(status: Status) -> tuple[str, ...]:
    address = status.first_address + (f"[{clip(status.key, 30)}]" if status.key else "")
    remark = next(iter(why_waiting(status)), status.last_error if status.state != "done" else None)
    age = duration(datetime.now(UTC) - status.since)
    return status.id, status.state, age, inert(clip(address, 60)), inert(clip(remark or "", 200))
