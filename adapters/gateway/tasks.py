"""The routes of tasks."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, fields
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Header, Query, Request, Response
from pydantic import BaseModel

from reach_fabric.adapters.gateway.answers import JSON, JSON_LINES, Changed, json_response
from reach_fabric.adapters.gateway.batch import LineAnswer, submit_batch
from reach_fabric.adapters.gateway.door import caller_of, gateway_of
from reach_fabric.adapters.gateway.schema import returns, takes
from reach_fabric.adapters.gateway.streams import SSE, EventStream, LineStream
from reach_fabric.adapters.gateway.submitting import (
    LONGEST_WAIT,
    Outcome,
    idempotency_key,
    parse,
    submit,
    wait_for,
)
from reach_fabric.fabric.client.explain import why_waiting
from reach_fabric.fabric.client.reports import DeliveryReport
from reach_fabric.fabric.client.search import TaskPage
from reach_fabric.fabric.client.submission import Submission
from reach_fabric.fabric.client.task import Task
from reach_fabric.protocols.events import ENDED, Event, State, Status, TaskTree

router = APIRouter(prefix="/v1/tasks", tags=["tasks"])

Wait = Annotated[float, Query(ge=0, le=LONGEST_WAIT, description="The most seconds to wait for its end.")]

_HEADERS = {
    "Idempotency-Key": "For 24 hours, a repeat with this key gets the first task.",
    "traceparent": "The W3C trace context that the task joins.",
}
_PARAMETERS = [
    {"name": name, "in": "header", "description": words, "schema": {"type": "string"}}
    for name, words in _HEADERS.items()
]


@dataclass(frozen=True, slots=True)
class ExplainedStatus(Status):
    why: tuple[str, ...] = ()
    """What it waits for, in sentences."""


class Recording(BaseModel, extra="forbid"):
    event: str
    value: float | None = None


def task_of(request: Request, task_id: str) -> Task[Any]:
    return caller_of(request).fabric.task(task_id)


def outcome_response(outcome: Outcome) -> Response:
    return json_response(outcome, 202 if outcome.state == "open" else 200)


@router.post(
    "",
    responses=returns(Outcome, 200, 202),
    openapi_extra={**takes(Submission, JSON), "parameters": _PARAMETERS},
)
async def submit_task(request: Request, wait: Wait = 0) -> Response:
    """Store a task. The answer is 202 while it is open, and 200 if it ended within `wait`."""
    return outcome_response(
        await submit(request.scope, dict(request.headers.raw), parse(await request.body()), wait)
    )


@router.post(
    "/batch",
    response_class=Response,
    responses=returns(LineAnswer, media=(JSON_LINES,)),
    openapi_extra={**takes(Submission, JSON_LINES, JSON), "parameters": _PARAMETERS},
)
async def submit_tasks(request: Request) -> Response:
    """Store a task for each line, in order. Each line is accepted or refused by itself."""
    answers = await submit_batch(caller_of(request), dict(request.headers.raw), await request.body())
    return Response(answers, media_type=JSON_LINES)


@router.get("", responses=returns(TaskPage))
async def list_tasks(
    request: Request,
    address: str | None = None,
    state: State | Literal["open"] | None = None,
    key: str | None = None,
    conversation: str | None = None,
    limit: Annotated[int, Query(ge=1, le=500)] = 50,
    after: str | None = None,
) -> Response:
    """Root tasks, the newest first. A page may be short and still have a `next`, to pass as `after`."""
    page = await caller_of(request).fabric.tasks(
        address=address, state=state, key=key, conversation=conversation, limit=limit, after=after
    )
    return json_response(page)


@router.get("/{task_id}", responses=returns(ExplainedStatus))
async def get_status(request: Request, task_id: str) -> Response:
    """Its state, and what it waits for."""
    status = await task_of(request, task_id).status()
    known = {field.name: getattr(status, field.name) for field in fields(status)}
    return json_response(ExplainedStatus(**known, why=tuple(why_waiting(status))))


@router.get("/{task_id}/result", responses=returns(Outcome, 200, 202))
async def get_result(request: Request, task_id: str, wait: Wait = 0) -> Response:
    """Its result or its failure, with 200. The answer is 202 while it is open."""
    return outcome_response(await wait_for(gateway_of(request), task_of(request, task_id), wait))


@router.post("/{task_id}/cancel", responses=returns(Changed))
async def cancel_task(request: Request, task_id: str) -> Response:
    """End it and the subtasks bound to it. Nothing changes if it has ended."""
    return json_response(Changed(await task_of(request, task_id).cancel()))


@router.post("/{task_id}/record", status_code=204, openapi_extra={"parameters": _PARAMETERS[:1]})
async def record_event(request: Request, task_id: str, given: Recording) -> Response:
    """Note in the history what came of it, such as a purchase."""
    caller, once = caller_of(request), idempotency_key(dict(request.headers.raw))
    await caller.fabric.record(task_id, given.event, given.value, idempotency_key=once)
    return Response(status_code=204)


@router.get("/{task_id}/tree", responses=returns(TaskTree))
async def get_tree(request: Request, task_id: str) -> Response:
    """It and all below it, with their retries and handoffs."""
    return json_response(await task_of(request, task_id).tree())


@router.get("/{task_id}/delivery", responses=returns(DeliveryReport))
async def get_delivery(request: Request, task_id: str) -> Response:
    """What has become of a message, with the receipts that came after its task had ended."""
    return json_response(await caller_of(request).fabric.delivery(task_id))


@router.get(
    "/{task_id}/events",
    response_class=Response,
    responses={**returns(Event, media=(JSON_LINES, SSE)), 204: {"description": "No event is left."}},
)
async def follow_events(
    request: Request,
    task_id: str,
    after: Annotated[int, Query(ge=0, lt=2**53, description="The cursor of the last event seen.")] = 0,
    tree: Annotated[bool, Query(description="With the events of its subtasks.")] = False,
    last_event_id: Annotated[int | None, Header(ge=0, lt=2**53)] = None,
) -> Response:
    """Every event so far and to come, up to its `result` or `failure`. `Accept` chooses the format."""
    task = task_of(request, task_id)
    has_ended = (await task.status()).state in ENDED
    events = task.events(after if last_event_id is None else last_event_id, tree=tree)
    if has_ended:
        if (first := await anext(events, None)) is None:
            # Any other answer makes an EventSource connect again.
            return Response(status_code=204)
        events = _starting_with(first, events)
    return (EventStream if SSE in request.headers.get("accept", "") else LineStream)(events)


async def _starting_with(first: Event, rest: AsyncIterator[Event]) -> AsyncIterator[Event]:
    yield first
    async for event in rest:
        yield event
