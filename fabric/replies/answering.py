"""An open question as whoever answers it meets it: what it asks, what fits, and taking the answer."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import pydantic_core

from reach_fabric.fabric.agent import Agent
from reach_fabric.fabric.replies.reading import LONGEST_CHOICE, choice_of, the_point
from reach_fabric.fabric.replies.shapes import Shape, Unfitting
from reach_fabric.fabric.session import Session
from reach_fabric.fabric.store.control import Control
from reach_fabric.fabric.store.questions import Closing, QuestionRecord, Questions
from reach_fabric.fabric.target import codec_for
from reach_fabric.protocols.address import PERSON, is_for_people
from reach_fabric.protocols.codec import Codec
from reach_fabric.protocols.content import Answer, Question
from reach_fabric.protocols.errors import Rejected
from reach_fabric.protocols.events import instant
from reach_fabric.protocols.inbound import FAIL, RETRY

T = TypeVar("T")

Results = Mapping[str, Codec[Any]]
"""Agents' result types, where their code is at hand. These know rules that a JSON Schema cannot state."""

WHAT_BECAME: Mapping[Closing, str] = {
    "answered": "has already been answered",
    "cancelled": "was cancelled",
    "expired": "has expired",
    "withdrawn": "is no longer open",
}


def results_of(agents: Iterable[Agent[Any, Any]]) -> Results:
    return {agent.address: agent.target.result for agent in agents if not is_for_people(agent.address)}


class Closed(Exception):
    def __init__(self, how: Closing) -> None:
        super().__init__(f"This question {WHAT_BECAME[how]}.")
        self.how: Closing = how


@dataclass(frozen=True)
class Given:
    choice: str | None = None
    text: str | None = None
    value: Any = None


def addressee_of(record: QuestionRecord) -> str | None:
    """The id of the person who was asked. None for a channel."""
    return record.to.removeprefix(PERSON) if record.to.startswith(PERSON) else None


def choices_of(record: QuestionRecord) -> list[str]:
    return [RETRY, FAIL] if record.first else record.choices


def choice_in(words: str, record: QuestionRecord, name: str = "") -> str | None:
    """A number could be a handed task's result, so there it names no choice."""
    if len(words) > LONGEST_CHOICE:
        return None
    return choice_of(the_point(words, name), choices_of(record), numbered=not record.first)


@dataclass(frozen=True)
class Form:
    record: QuestionRecord
    question: Question[Any]
    schema: dict[str, Any] | None

    @property
    def shape(self) -> Shape | None:
        return None if self.schema is None else Shape(self.schema)

    async def fitted(self, reading: Callable[..., T], *arguments: Any) -> T:
        """Whatever reads an answer. To check one against a schema can take a second."""
        return reading(*arguments) if self.schema is None else await asyncio.to_thread(reading, *arguments)

    def read(self, words: str, name: str = "") -> Given:
        """Raises `Unfitting`."""
        if choice := choice_in(words, self.record, name):
            return Given(choice, words)
        if self.record.choices:
            raise Unfitting(f"Please answer with one of: {', '.join(self.record.choices)}.")
        if not words:
            raise Unfitting("The answer is empty.")
        if shape := self.shape:
            is_prose = [field.kind for field in shape.fields] == ["string"]
            return Given(text=words, value=shape.from_text(words if is_prose else the_point(words, name)))
        return Given(text=words)


class Answering:
    def __init__(self, session: Session, results: Results | None = None) -> None:
        self._session, self._results = session, results or {}
        self.questions = Questions(session.store)

    async def form(self, record: QuestionRecord) -> Form:
        """Raises `Closed`."""
        body = None if record.closed else await self.questions.body(record.id)
        if body is None:
            latest = record if record.closed else await self.questions.by_code(record.to, record.code)
            raise Closed((latest and latest.closed) or "withdrawn")
        question: Question[Any] = Question.model_validate_json(body)
        return Form(
            record, question, await self._result_schema(record.first) if record.first else question.schema
        )

    async def forms(self, records: Iterable[QuestionRecord | None]) -> list[Form]:
        """Of those that are still open."""

        async def if_open(record: QuestionRecord) -> Form | None:
            try:
                return await self.form(record)
            except Closed:
                return None

        return [form for form in await asyncio.gather(*map(if_open, filter(None, records))) if form]

    async def _result_schema(self, agent: str) -> dict[str, Any]:
        described = await Control(self._session.store).tool(agent)
        schema: dict[str, Any] = pydantic_core.from_json(described or "{}").get("result") or {}
        return schema

    async def accept(
        self,
        record: QuestionRecord,
        given: Given,
        by: str | None,
        channel: str | None,
        digest: str | None = None,
        *,
        by_operator: bool = False,
    ) -> None:
        """Raises `Unfitting` or `Closed`."""
        session = self._session
        answer: Answer[Any] = Answer(
            choice=given.choice,
            text=given.text,
            value=given.value,
            by=by,
            channel=channel,
            answered_at=instant(await session.store.now()),
        )
        try:
            body = codec_for(Answer, "the answer").dump(answer, session.limits)
            if given.choice is None and (result := self._results.get(record.first or "")):
                result.decode(pydantic_core.to_json(given.value).decode())
        except Rejected as error:
            raise Unfitting(f"{str(error)[0].upper()}{str(error)[1:].rstrip('.')}.") from None
        who = "by an operator" + (f" for {by}" if by else "") if by_operator else by and f"by {by}"
        note = " ".join(filter(None, ["answered", who, channel and f"on {channel}"]))
        verdict = await self.questions.answer(record.id, digest, note, channel, by_operator, body)
        if verdict.outcome != "accepted":
            raise Closed(verdict.outcome)
        session.tracing.mark_answer(record.task, record.to, channel, verdict.trace, verdict.conversation)
