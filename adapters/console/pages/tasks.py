"""Task search, one task, and one conversation."""

from contextlib import suppress
from typing import Any, get_args
from urllib.parse import quote

import msgspec
from fastapi import Response
from fastapi.responses import RedirectResponse

from reach_fabric.adapters.console.timeline import archived_timeline, timeline_of
from reach_fabric.adapters.console.visit import HOME, PAGE_SIZE, Visit
from reach_fabric.fabric.history.trace import archived_tree
from reach_fabric.fabric.replies.answering import Answering
from reach_fabric.fabric.store.glimpse import excerpt_of
from reach_fabric.fabric.telemetry.environment import trace_ui
from reach_fabric.protocols.errors import Rejected
from reach_fabric.protocols.events import State, Status

_FILTERS = "address", "state", "key", "conversation"
_MOST_LOOKS, _SHOWN_BYTES = 5, 4000


async def _found(visit: Visit, **filters: Any) -> tuple[list[Status], str | None]:
    """One look covers a bounded number of tasks, and may find none."""
    found: list[Status] = []
    after = visit.given("after") or None
    for _ in range(_MOST_LOOKS):
        page = await visit.fabric.tasks(**filters, limit=PAGE_SIZE - len(found), after=after)
        found, after = found + page.tasks, page.next
        if after is None or len(found) >= PAGE_SIZE:
            break
    return found, after


async def search(visit: Visit) -> Response:
    if task_id := visit.given("id"):
        return RedirectResponse(f"{HOME}/tasks/{quote(task_id.lower(), safe='')}", 303)
    found, after = await _found(visit, **{name: visit.given(name) or None for name in _FILTERS})
    return await visit.show("tasks", tasks=found, after=after, states=["open", *get_args(State)])


async def show(visit: Visit) -> Response:
    task, answering = visit.fabric.task(visit.request.path_params["id"]), Answering(visit.session)
    timeline = await timeline_of(visit.session, [task.id], visit.place(), folds=not visit.given("all"))
    if not timeline.rows:
        return await _show_archived(visit, task.id)
    body, size = await excerpt_of(visit.session.store, task.id, _SHOWN_BYTES)
    with suppress(msgspec.DecodeError):
        body = msgspec.json.format(body)
    return await visit.show(
        "task",
        row=timeline.rows[0],
        timeline=timeline,
        trace_url=await task.trace_url(),
        forms=await answering.forms([await answering.questions.of_task(task.id)]),
        is_archived=False,
        body=body,
        unshown_bytes=max(size - _SHOWN_BYTES, 0),
    )


async def _show_archived(visit: Visit, task_id: str) -> Response:
    tree, ui = await archived_tree(visit.session, task_id), trace_ui(visit.session.settings.trace_ui)
    timeline, trace_url = archived_timeline(tree, visit.place()), ui and f"{ui}/trace/{tree.status.trace_id}"
    return await visit.show(
        "task", row=timeline.rows[0], timeline=timeline, trace_url=trace_url, is_archived=True
    )


async def conversation(visit: Visit) -> Response:
    if not (name := visit.given("id")):
        raise Rejected("name a conversation")
    found, after = await _found(visit, conversation=name)
    in_order = sorted(found, key=lambda status: status.created_at)
    timeline = await timeline_of(visit.session, [status.id for status in in_order])
    trace_url = await visit.fabric.task(found[0].id).trace_url() if found else None
    return await visit.show("conversation", name=name, timeline=timeline, after=after, trace_url=trace_url)


async def act(visit: Visit) -> Response:
    task, action = visit.fabric.task(visit.request.path_params["id"]), visit.request.path_params["action"]
    change = {"cancel": task.cancel, "replay": task.replay, "discard": task.discard}.get(action)
    if change is None:
        raise Rejected("a task can be cancelled, replayed or discarded")
    return await visit.go_back(action if await change() else "nothing")
