"""The routes that show what the app offers and how it is doing, and its review queue."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Body, Query, Request, Response
from pydantic import BaseModel, Field

from reach_fabric.adapters.gateway.answers import Changed, Refusal, json_response
from reach_fabric.adapters.gateway.door import caller_of, gateway_of, needs
from reach_fabric.adapters.gateway.inbox import Answering, Limit, Questions, Skip
from reach_fabric.adapters.gateway.people import check_address
from reach_fabric.adapters.gateway.schema import returns
from reach_fabric.adapters.gateway.submitting import Outcome, submit
from reach_fabric.adapters.gateway.tasks import Wait, outcome_response
from reach_fabric.fabric.client.submission import Submission
from reach_fabric.fabric.client.task import Task
from reach_fabric.fabric.delivery.inbox import InboxChannel
from reach_fabric.fabric.delivery.isolation import barrier
from reach_fabric.fabric.delivery.trial import Trial, try_out
from reach_fabric.fabric.delivery.upkeep import channels_among
from reach_fabric.fabric.replies.client import OpenQuestion
from reach_fabric.protocols.address import CHANNEL
from reach_fabric.protocols.content import Message
from reach_fabric.protocols.errors import Rejected, TaskGone
from reach_fabric.protocols.events import Status
from reach_fabric.protocols.health import Health, Overview, QueueOverview
from reach_fabric.protocols.wording import clip, suggest

router = APIRouter(prefix="/v1", tags=["operations"])
_OPERATOR = [needs("operator")]


class Check(BaseModel, extra="forbid"):
    text: str | None = Field(
        default=None, min_length=1, description="Without it, only the credentials are tried."
    )
    to: str | None = Field(default=None, min_length=1, description="An address on the channel.")


@dataclass(frozen=True)
class ToolEntry:
    name: str
    address: str
    description: str
    parameters: dict[str, Any]


@dataclass(frozen=True)
class ToolList:
    tools: list[ToolEntry]


@dataclass(frozen=True)
class ChannelEntry:
    name: str
    queue: QueueOverview
    health: Health | None


@dataclass(frozen=True)
class ChannelList:
    channels: list[ChannelEntry]


@dataclass(frozen=True)
class ReviewQueue:
    tasks: list[Status]
    """The failures that wait to be replayed or discarded."""
    questions: list[OpenQuestion]
    """About the tasks that were handed to a person."""


@router.get("/tools", tags=["tools"], responses=returns(ToolList))
async def list_tools(request: Request) -> Response:
    """What is up, and open to this token, with the JSON Schema of its arguments."""
    tools = (await caller_of(request).fabric.tools()).values()
    return json_response(ToolList([ToolEntry(t.name, t.address, t.description, t.parameters) for t in tools]))


@router.post("/tools/{name}", tags=["tools"], responses=returns(Outcome, 200, 202))
async def call_tool(
    request: Request,
    name: str,
    arguments: Annotated[dict[str, Any], Body()],
    key: Annotated[str | None, Query(min_length=1)] = None,
    wait: Wait = 30,
) -> Response:
    """Call one with a model's arguments. The answer is that of `POST /v1/tasks`."""
    tools = await caller_of(request).fabric.tools()
    if name not in tools:
        raise Refusal(404, "unknown", f"no tool called {clip(name, 100)!r} is up. {suggest(name, tools)}")
    given = Submission(to=tools[name].address, payload=tools[name].payload_for(arguments), key=key)
    return outcome_response(await submit(request.scope, dict(request.headers.raw), given, wait))


@router.get("/overview", dependencies=_OPERATOR, responses=returns(Overview))
async def get_overview(request: Request) -> Response:
    """Every agent and channel with its backlog and hosts, and the app's totals."""
    return json_response(await caller_of(request).fabric.overview())


@router.get("/channels", dependencies=_OPERATOR, responses=returns(ChannelList))
async def list_channels(request: Request) -> Response:
    fabric = caller_of(request).fabric
    health, queues = await fabric.health(), (await fabric.overview()).queues
    entries = [
        ChannelEntry(queue.address.removeprefix(CHANNEL), queue, health.get(queue.address))
        for queue in sorted(queues, key=lambda queue: queue.address)
        if queue.address.startswith(CHANNEL)
    ]
    return json_response(ChannelList(entries))


@router.post("/channels/{name}/check", dependencies=_OPERATOR, responses=returns(Trial))
async def check_channel(request: Request, name: str, given: Check = Check()) -> Response:  # noqa: B008
    """Try a channel's provider once, with no queue or retry between."""
    gateway = gateway_of(request)
    channels = {found: (adapter, settings) for found, adapter, settings in channels_among(gateway.agents)}
    if name not in channels:
        raise Refusal(404, "unknown", f"no channel is called {clip(name, 100)!r}. {suggest(name, channels)}")
    adapter, settings = channels[name]
    if adapter is InboxChannel:
        raise Rejected("the inbox has no provider to check: it is kept in Redis")
    message = Message(given.text) if given.text else None
    if message and (why := barrier(message, gateway.config.environment, settings.test, None)):
        raise Rejected(why)
    if given.to:
        await check_address(request, name, given.to)
        try:
            adapter.check_address(given.to)
        except ValueError as error:
            raise Rejected(f"to: {error}") from None
    channel = adapter(name, settings)
    try:
        return json_response(await try_out(channel, message, given.to))
    finally:
        await channel.aclose()


@router.get("/questions", dependencies=_OPERATOR, responses=returns(Questions))
async def list_questions(request: Request, limit: Limit = 100, skip: Skip = 0) -> Response:
    """Every question that waits for somebody, oldest first."""
    return json_response(Questions(await caller_of(request).fabric.replies.open(None, limit, skip)))


@router.get("/review", dependencies=_OPERATOR, responses=returns(ReviewQueue))
async def list_review(request: Request, limit: Limit = 100, skip: Skip = 0) -> Response:
    """What needs a person, oldest first."""
    fabric = caller_of(request).fabric
    statuses = await asyncio.gather(*map(_status_if_stored, await fabric.review(limit, skip)))
    return json_response(ReviewQueue([*filter(None, statuses)], await fabric.replies.handed(limit, skip)))


@router.post("/review/{task_id}/replay", dependencies=_OPERATOR, responses=returns(Changed))
async def replay_task(request: Request, task_id: str) -> Response:
    """Run a failure again, keeping its finished work."""
    return json_response(Changed(await caller_of(request).fabric.task(task_id).replay()))


@router.post("/review/{task_id}/discard", dependencies=_OPERATOR, responses=returns(Changed))
async def discard_task(request: Request, task_id: str) -> Response:
    """End a failure's review, so that it can be trimmed."""
    return json_response(Changed(await caller_of(request).fabric.task(task_id).discard()))


@router.post("/review/{task_id}/answer", dependencies=_OPERATOR, responses=returns(Changed))
async def answer_for_task(request: Request, task_id: str, given: Answering) -> Response:
    """Answer what a task asks a person. For one that was handed over: its result, `retry` or `fail`."""
    fabric = caller_of(request).fabric
    await fabric.task(task_id).status()
    if question := await fabric.replies.of_task(task_id):
        await fabric.replies.answer(
            question.to, question.code, given.answer, channel="http", by_operator=True
        )
    return json_response(Changed(question is not None))


async def _status_if_stored(task: Task[Any]) -> Status | None:
    with suppress(TaskGone):
        return await task.status()
    return None
