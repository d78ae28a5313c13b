"""Cancelling, replaying or discarding tasks, a few or all."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from reach_fabric.cli.common import BAD_REQUEST
from reach_fabric.cli.output import err, out, print_json, progress_bar
from reach_fabric.cli.place import Place
from reach_fabric.fabric.client.fabric import Fabric
from reach_fabric.fabric.client.task import Task
from reach_fabric.protocols.errors import Rejected, TaskGone
from reach_fabric.protocols.wording import inert

_AT_ONCE = 500


@dataclass(frozen=True)
class Change:
    make: Callable[[Task[Any]], Awaitable[bool]]
    done: str
    needless: str


CANCEL = Change(Task.cancel, "cancelled", "had already ended")
REPLAY = Change(Task.replay, "replayed", "is not under review")
DISCARD = Change(Task.discard, "discarded", "is not under review")


async def change(place: Place, what: Change, ids: Sequence[str] | None, as_json: bool) -> int:
    """With no `ids`, it is for all that are under review."""
    changed, unchanged, errors = list[str](), list[str](), dict[str, str]()

    async def make(fabric: Fabric, task_id: str) -> None:
        try:
            (changed if await what.make(fabric.task(task_id)) else unchanged).append(task_id)
        except (Rejected, TaskGone) as error:
            errors[task_id] = str(error)

    async with place.open(even_if_stopped=True) as fabric:
        ids = await _under_review(fabric) if ids is None else list(dict.fromkeys(ids))
        with progress_bar(what.done, len(ids)) as advance:
            for first in range(0, len(ids), _AT_ONCE):
                some = ids[first : first + _AT_ONCE]
                await asyncio.gather(*(make(fabric, task_id) for task_id in some))
                advance(len(some))
    if as_json:
        print_json({what.done: changed, "unchanged": unchanged, "errors": errors})
    else:
        for task_id in unchanged:
            out.print(f"{inert(task_id)} {what.needless}")
        for message in errors.values():
            err.print(f"error: {inert(message)}", style="red")
        out.print(f"{len(changed):,} {what.done}")
    return BAD_REQUEST if errors else 0


async def _under_review(fabric: Fabric) -> list[str]:
    """All are listed first, since a replay that fails again comes back."""
    ids = list[str]()
    while page := await fabric.review(_AT_ONCE, len(ids)):
        ids += [task.id for task in page]
    return ids
