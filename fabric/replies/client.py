"""`fabric.replies`: for an app that shows questions, and takes what people write, on pages of its own."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

import pydantic_core

from reach_fabric.fabric.people.client import People
from reach_fabric.fabric.replies.answering import (
    Answering,
    Closed,
    Form,
    Given,
    Results,
    addressee_of,
    choices_of,
)
from reach_fabric.fabric.replies.intake import Intake, Taken
from reach_fabric.fabric.replies.shapes import Unfitting
from reach_fabric.fabric.session import Session
from reach_fabric.protocols.address import CHANNEL, PERSON, is_for_people
from reach_fabric.protocols.errors import Rejected
from reach_fabric.protocols.events import instant
from reach_fabric.protocols.identity import random_id
from reach_fabric.protocols.inbound import Inbound
from reach_fabric.protocols.options import check_count, check_text
from reach_fabric.protocols.wording import suggest


@dataclass(frozen=True)
class OpenQuestion:
    code: str
    task_id: str
    sender: str | None
    title: str | None
    text: str
    choices: list[str]
    schema: dict[str, Any] | None
    asked_at: datetime
    to: str = ""
    """`person:ID` or `channel:NAME`."""


def _shown(form: Form) -> OpenQuestion:
    record = form.record
    asks = form.question.title, form.question.plain, choices_of(record), form.schema
    return OpenQuestion(record.code, record.task, record.sender, *asks, instant(record.asked), record.to)


class Replies:
    """It trusts its caller to have made sure who the person is."""

    def __init__(self, session: Session, results: Results | None = None) -> None:
        self._session, self._results = session, results
        self._answering = Answering(session, results)

    async def _address(self, person: str) -> str:
        return PERSON + (await People(self._session)._require(person)).id

    async def _asked_at(self, person: str) -> str:
        """An id comes first, since one may itself start with `person:` or `channel:`."""
        if isinstance(person, str) and is_for_people(person) and not await People(self._session).get(person):
            if person.removeprefix(CHANNEL) in self._session.settings.channels:
                return person
            person = person.removeprefix(PERSON)
        return await self._address(person)

    async def open(self, person: str | None, limit: int = 100, skip: int = 0) -> list[OpenQuestion]:
        """Those that wait for a person or `channel:NAME`, or with None for anyone, oldest first."""
        _check_page(limit, skip)
        address = None if person is None else await self._asked_at(person)
        records = await self._answering.questions.open(address, skip, limit)
        return [_shown(form) for form in await self._answering.forms(records)]

    async def handed(self, limit: int = 100, skip: int = 0) -> list[OpenQuestion]:
        """Those that are about an agent's task which was handed to a person, oldest first."""
        _check_page(limit, skip)
        records = await self._answering.questions.handed(skip, limit)
        return [_shown(form) for form in await self._answering.forms(records)]

    async def of_task(self, task_id: str) -> OpenQuestion | None:
        """What a task asks now: it is a question, or it was handed to a person."""
        record = await self._answering.questions.of_task(
            check_text("a task id", task_id, self._session.limits)
        )
        return next(map(_shown, await self._answering.forms([record])), None)

    async def answer(
        self, person: str, code: str, answer: object, *, channel: str | None = None, by_operator: bool = False
    ) -> None:
        """Text is read as if they had typed it; anything else is the value for a schema.

        With `by_operator`, it does not count as their own activity or reply.
        Raises `Rejected`, in words that can be shown to them, if it does not fit or comes too late.
        """
        code = check_text("code", code, self._session.limits).strip().lstrip("#").upper()
        address = await self._asked_at(person)
        record = await self._answering.questions.by_code(address, code)
        if record is None:
            raise Rejected(f"No question to {person} has the code {code}.")
        try:
            form = await self._answering.form(record)
            if isinstance(answer, str):
                given = await form.fitted(form.read, answer.strip())
            elif shape := form.shape:
                given = Given(value=await form.fitted(shape.check, _plain(answer)))
            else:
                raise Unfitting("The answer to this question is text.")
            await self._answering.accept(
                record, given, addressee_of(record), channel, by_operator=by_operator
            )
        except (Closed, Unfitting) as trouble:
            raise Rejected(str(trouble)) from None

    async def write(
        self,
        person: str,
        text: str,
        *,
        channel: str = "inbox",
        thread: str | None = None,
        id: str | None = None,
    ) -> Taken:
        """Take a message as if it had come in on `channel`, and say what became of it.

        `thread` is the id of the delivery that it replies to. With an `id`, repeating the call is safe.
        """
        if not isinstance(text, str):
            raise Rejected(f"a person writes text, not {type(text).__name__}")
        if channel not in (channels := self._session.settings.channels):
            raise Rejected(f"the app has no channel {channel!r}. {suggest(str(channel), channels)}")
        address = await self._address(person)
        item = Inbound(
            id=f"{address}/{id or random_id()}", person=address.removeprefix(PERSON), text=text, thread=thread
        )
        return await Intake(self._session, self._results).take(channel, item)


def _check_page(limit: int, skip: int) -> None:
    check_count("limit", limit, 1000)
    if not isinstance(skip, int) or not 0 <= skip < 2**40:
        raise Rejected(f"skip must be a whole number, 0 or more, not {skip!r}")


def _plain(value: object) -> Any:
    try:
        return pydantic_core.from_json(pydantic_core.to_json(value, by_alias=True), allow_inf_nan=False)
    except ValueError:
        raise Unfitting("The answer is not JSON.") from None
