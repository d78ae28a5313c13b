"""The other end of `ctx.ask_caller`: reading a task's question, and answering it."""

import asyncio
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from reach_fabric.fabric.client.views import event_of
from reach_fabric.fabric.session import Session
from reach_fabric.fabric.store.callers import answer_caller, shown_question
from reach_fabric.fabric.target import plain_json
from reach_fabric.protocols.errors import Rejected
from reach_fabric.protocols.events import Event, instant


@dataclass(frozen=True, slots=True)
class Asked:
    text: str
    choices: list[str]
    schema: dict[str, Any] | None
    asked_at: datetime
    cursor: int
    """That of its event, among the task's own."""


def asked_in(event: Event) -> Asked:
    return Asked(event.text, event.data["choices"], event.data["schema"], event.at, event.cursor)


async def open_question(session: Session, task_id: str) -> Asked | None:
    found = await shown_question(session.store, task_id)
    return found and asked_in(event_of(*found))


def _fitted(asked: Asked, given: object) -> dict[str, Any]:
    """The fields of an `Answer`. Text is read as a person's reply would be."""
    from reach_fabric.fabric.replies.reading import choice_of
    from reach_fabric.fabric.replies.shapes import Shape, Unfitting

    text = given if isinstance(given, str) else None
    if asked.schema is not None:
        shape = Shape(asked.schema)
        try:
            return {
                "text": text,
                "value": shape.check(given) if text is None else shape.from_text(text.strip()),
            }
        except Unfitting as error:
            raise Rejected(f"the answer does not fit: {error}") from None
    if asked.choices:
        if choice := text and choice_of(text, asked.choices):
            return {"choice": choice, "text": text}
        raise Rejected(f"the answer must be one of: {', '.join(asked.choices)}")
    if not (text and text.strip()):
        raise Rejected("the answer must be text, and not empty")
    return {"text": text}


async def give_answer(
    session: Session, task_id: str, asked: Asked, given: object, said: tuple[str, str] | None = None
) -> int:
    """Returns the cursor of the task's last event before it. `said` is an A2A message and its digest."""
    codec, limits = plain_json("the answer"), session.limits
    fields = await asyncio.to_thread(_fitted, asked, codec.decode(codec.dump(given, limits)))
    body = codec.dump({**fields, "answered_at": instant(await session.store.now())}, limits)
    logged = await answer_caller(session.store, task_id, asked.cursor, body, said)
    if not logged:
        raise Rejected("that question is no longer open")
    return logged


async def answer_question(session: Session, task_id: str, given: object, cursor: int | None) -> None:
    asked = await open_question(session, task_id)
    if asked is None or cursor not in (None, asked.cursor):
        raise Rejected("that question is no longer open" if cursor else "the task has no open question")
    await give_answer(session, task_id, asked, given)
