"""What waits for someone: open questions, and the review queue."""

import asyncio
from contextlib import suppress
from typing import Any

from fastapi import Response

from reach_fabric.adapters.callbacks.page import given_in
from reach_fabric.adapters.console.visit import PAGE_SIZE, Visit
from reach_fabric.fabric.client.task import Task
from reach_fabric.fabric.replies.answering import Answering, Closed, addressee_of, results_of
from reach_fabric.fabric.replies.shapes import Unfitting
from reach_fabric.protocols.errors import Rejected, TaskGone
from reach_fabric.protocols.events import Status

_SHOWN_HANDED = 5


async def show(visit: Visit) -> Response:
    answering = Answering(visit.session)
    records = await answering.questions.open(None, visit.place(), PAGE_SIZE)
    return await visit.show("questions", forms=await answering.forms(records))


async def review(visit: Visit) -> Response:
    async def status_of(task: Task[Any]) -> Status | None:
        with suppress(TaskGone):
            return await task.status()
        return None

    answering = Answering(visit.session)
    handed = await answering.questions.handed(visit.place("handed"), _SHOWN_HANDED)
    failures = await asyncio.gather(*map(status_of, await visit.fabric.review(PAGE_SIZE, visit.place())))
    forms = await answering.forms(handed)
    return await visit.show(
        "review", forms=forms, handed_size=_SHOWN_HANDED, failures=list(filter(None, failures))
    )


async def answer(visit: Visit) -> Response:
    entered, answering = await visit.entries(), Answering(visit.session, results_of(visit.gateway.agents))
    record = await answering.questions.by_code(entered.get("to", ""), entered.get("code", ""))
    try:
        # A code is free for another question once its own is long over.
        if record is None or record.id != entered.get("question"):
            raise Closed("withdrawn")
        form = await answering.form(record)
        try:
            channel = f"console:{visit.caller.name}"
            given = await form.fitted(given_in, form, entered)
            await answering.accept(record, given, addressee_of(record), channel, by_operator=True)
        except Unfitting as problem:
            return await visit.show("answer", 422, form=form, entered=entered, problem=str(problem))
    except Closed as closed:
        raise Rejected(str(closed)) from None
    return await visit.go_back("answer")
