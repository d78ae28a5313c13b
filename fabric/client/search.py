"""Finding root tasks, a page at a time."""

import asyncio
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, TypedDict, get_args

from reach_fabric.fabric.client.views import status_of
from reach_fabric.fabric.session import Session
from reach_fabric.protocols.errors import Rejected, TaskGone
from reach_fabric.protocols.events import ENDED, State, Status
from reach_fabric.protocols.options import check_count, check_text
from reach_fabric.protocols.wording import suggest

LONGEST_PAGE = 500
_CHUNKS_PER_PAGE = 20
_STATES = ("open", *get_args(State))


class TaskFilter(TypedDict, total=False):
    address: str | None
    """Where it was sent, or is now."""
    state: State | Literal["open"] | None
    key: str | None
    conversation: str | None


@dataclass(frozen=True, slots=True)
class TaskPage:
    tasks: list[Status]
    next: str | None
    """Pass it as `after`. A page looks at 10,000 tasks at most, so even an empty one may have a next."""


def _for_script(session: Session, given: TaskFilter) -> dict[str, Any]:
    wanted: dict[str, Any] = {}
    for name, value in given.items():
        if name not in TaskFilter.__annotations__:
            raise Rejected(f"unknown filter {name!r}. {suggest(name, TaskFilter.__annotations__)}")
        if value is not None:
            wanted[name] = check_text(name, value, session.limits)
    state = wanted.pop("state", None)
    if state and state not in _STATES:
        raise Rejected(f"no task has the state {state!r}. {suggest(state, _STATES)}")
    if state and state not in ENDED:
        wanted["open"] = True
    if state and state != "open":
        # The store does not tell a handler that waits from one that works.
        wanted["states"] = {state: True, **({"running": True} if state == "waiting" else {})}
    return wanted


def _sources(wanted: dict[str, Any]) -> list[str]:
    if "conversation" in wanted or "owner" in wanted:
        return ["conversation" if "conversation" in wanted else "owned"]
    return ["unsettled"] if "open" in wanted else ["unsettled", "finished"]


def _place_in(after: str | None, sources: list[str]) -> tuple[int, str | None]:
    if after is None:
        return 0, None
    found = re.fullmatch(r"([01])-([0-9]{0,15})", after) if isinstance(after, str) else None
    if not found or int(found[1]) >= len(sources):
        raise Rejected("after must be the `next` of an earlier page of the same search")
    return int(found[1]), found[2] or None


async def _status(session: Session, task_id: str) -> Status | None:
    with suppress(TaskGone):
        return status_of(*await session.store.describe(task_id))
    return None


async def search(
    session: Session, owner: str | None, given: TaskFilter, limit: int, after: str | None
) -> TaskPage:
    check_count("limit", limit, LONGEST_PAGE)
    wanted = _for_script(session, given) | ({"owner": owner} if owner else {})
    sources, found = _sources(wanted), dict[str, Status]()
    source, before = _place_in(after, sources)
    for _ in range(_CHUNKS_PER_PAGE):
        ids, before = await session.store.search(sources[source], wanted, limit - len(found), before)
        for status in await asyncio.gather(*(_status(session, task_id) for task_id in ids)):
            if status and given.get("state") in (None, "open", status.state):
                found[status.id] = status
        source += before is None
        if source == len(sources):
            return TaskPage(list(found.values()), None)
        if len(found) == limit:
            break
    return TaskPage(list(found.values()), f"{source}-{before or ''}")
