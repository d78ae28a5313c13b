"""`reach tail`."""

import pydantic_core

from reach_fabric.cli.ask import waiting_at_most
from reach_fabric.cli.common import TASK_FAILED
from reach_fabric.cli.output import out, print_json
from reach_fabric.cli.place import Place
from reach_fabric.protocols.events import Event
from reach_fabric.protocols.wording import inert

_STYLES = {"result": "green", "failure": "red", "retry": "yellow", "handoff": "yellow"}


async def print_events(
    place: Place, task_id: str, tree: bool, after: int | None, timeout: float | None, as_json: bool
) -> int:
    async with place.open() as fabric, waiting_at_most(timeout, task_id):
        task = fabric.task(task_id)
        async for event in task.events(after, tree=tree):
            print_json(event) if as_json else _show(event)
        return 0 if (await task.status()).state == "done" else TASK_FAILED


def _show(event: Event) -> None:
    words = event.text or pydantic_core.to_json(event.data).decode()
    line = f"{event.at.astimezone():%H:%M:%S} {event.agent} {event.kind}: {words}"
    out.print(inert(line), style=_STYLES.get(event.kind))
