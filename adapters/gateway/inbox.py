"""The routes for an application's own pages: people's inboxes, their questions, and what they write."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Header, Query, Request, Response
from pydantic import BaseModel, Field

from reach_fabric.adapters.gateway.answers import Changed, json_response
from reach_fabric.adapters.gateway.door import caller_of, needs
from reach_fabric.adapters.gateway.schema import returns
from reach_fabric.fabric.client.inbox import LARGEST_PAGE, MOST_MARKED, InboxPage
from reach_fabric.fabric.replies.client import OpenQuestion
from reach_fabric.protocols.identity import derived_id

router = APIRouter(prefix="/v1/people/{person_id}", tags=["inbox"])

Limit = Annotated[int, Query(ge=1, le=1000)]
Skip = Annotated[int, Query(ge=0, le=10**9)]


class Marking(BaseModel, extra="forbid"):
    ids: list[str] | None = Field(default=None, max_length=MOST_MARKED, description="Left out, it means all.")


class Answering(BaseModel, extra="forbid"):
    answer: Any = Field(description="Text, as they would type it, or the value for a schema.")


class Writing(BaseModel, extra="forbid"):
    text: str = Field(min_length=1)
    channel: str = "inbox"
    thread: str | None = Field(
        default=None, min_length=1, description="The id of the message that it replies to."
    )


@dataclass(frozen=True)
class Marked:
    marked: int


@dataclass(frozen=True)
class Questions:
    questions: list[OpenQuestion]


@dataclass(frozen=True)
class Written:
    taken: str
    """What became of it."""


@router.get("/inbox", dependencies=[needs("inbox")], responses=returns(InboxPage))
async def read_inbox(
    request: Request,
    person_id: str,
    limit: Annotated[int, Query(ge=1, le=LARGEST_PAGE)] = 20,
    before: Annotated[int | None, Query(ge=1, le=2**53)] = None,
    unread: bool = False,
) -> Response:
    """Their in-app messages, the newest first. Pass `older` as `before` for the next page."""
    inbox = caller_of(request).fabric.inbox
    return json_response(await inbox.page(person_id, limit=limit, before=before, unread=unread))


@router.post("/inbox/read", dependencies=[needs("inbox")], responses=returns(Marked))
async def mark_read(request: Request, person_id: str, given: Marking) -> Response:
    """Each mark is that message's `read` receipt."""
    inbox = caller_of(request).fabric.inbox
    marking = inbox.mark_all_read(person_id) if given.ids is None else inbox.mark_read(person_id, given.ids)
    return json_response(Marked(await marking))


@router.get("/questions", dependencies=[needs("replies")], responses=returns(Questions))
async def list_their_questions(
    request: Request, person_id: str, limit: Limit = 100, skip: Skip = 0
) -> Response:
    """The questions that wait for them, oldest first."""
    return json_response(Questions(await caller_of(request).fabric.replies.open(person_id, limit, skip)))


@router.post("/questions/{code}", dependencies=[needs("replies")], responses=returns(Changed))
async def answer_question(request: Request, person_id: str, code: str, given: Answering) -> Response:
    """Answer as them. The caller must have made sure who they are."""
    await caller_of(request).fabric.replies.answer(person_id, code, given.answer, channel="http")
    return json_response(Changed(True))


@router.post("/messages", dependencies=[needs("replies")], responses=returns(Written))
async def write_message(
    request: Request, person_id: str, given: Writing, idempotency_key: Annotated[str | None, Header()] = None
) -> Response:
    """Take a message as if they had written it on a channel."""
    caller = caller_of(request)
    once = idempotency_key and derived_id(caller.name, idempotency_key)
    taken = await caller.fabric.replies.write(
        person_id, given.text, channel=given.channel, thread=given.thread, id=once
    )
    return json_response(Written(taken))
