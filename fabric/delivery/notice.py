"""The message that a person or a channel gets, be it mail or a task handed to them, and how its task ends."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

import pydantic_core

from reach_fabric.fabric.content.origin import for_person, person_at
from reach_fabric.fabric.delivery.labels import label_unsent
from reach_fabric.fabric.host.context import Context
from reach_fabric.fabric.host.signals import (
    SignalWait,
    leave_lane,
    session_of,
    start_over,
    visit_id,
    wait_for_signal,
)
from reach_fabric.fabric.replies.asking import NoLongerOpen
from reach_fabric.fabric.store.signals import send_signal
from reach_fabric.protocols.address import PERSON, is_for_people
from reach_fabric.protocols.content import Answer, Message, Question, parse_message
from reach_fabric.protocols.delivery import DeliveryRecord
from reach_fabric.protocols.inbound import FAIL, RETRY
from reach_fabric.protocols.outcomes import Ended, Permanent
from reach_fabric.protocols.wording import clip

_SHOWN_PAYLOAD = 500

Sending = Coroutine[Any, Any, DeliveryRecord]


def message_for(ctx: Context, payload: Any) -> Message:
    """A person is asked to do a handed task. A channel is only told of it."""
    if not ctx.handoffs:
        message = parse_message(payload)
        return for_person(message, person_at(ctx.address)) if message.origin else message
    agents = [record for record in ctx.handoffs if not is_for_people(record.address)]
    lines = [f"{record.address}: {record.reason}" for record in agents]
    lines += [
        f"Input: {clip(pydantic_core.to_json(payload).decode(), _SHOWN_PAYLOAD)}",
        f"Details: reach trace {ctx.task_id}",
    ]
    title = f"A task for {ctx.handoffs[0].address} needs attention"
    if not ctx.address.startswith(PERSON):
        return Message("\n".join(lines), title=title)
    return Question("\n".join([*lines, f"Answer with its result, or with {RETRY} or {FAIL}."]), title=title)


async def conclude(ctx: Context, message: Message, sending: Sending) -> Any:
    """The task's result: the record of `sending` or, for a question, what comes of its answer."""
    try:
        result = await _result_of(ctx, message, sending)
    except BaseException:
        label_unsent(ctx, message)
        raise
    if isinstance(result, DeliveryRecord) and result.status != "sent":
        label_unsent(ctx, message)
    return result


async def _result_of(ctx: Context, message: Message, sending: Sending) -> Any:
    if not isinstance(message, Question):
        record = await sending
        if ctx.handoffs:
            raise Permanent(f"told on {record.channel}")
        return record
    if ctx.handoffs:
        return await _have_it_done(ctx, message, sending)
    if answer := await _ask(ctx, message, sending):
        return answer
    raise Ended("expired", "no answer came in time")


async def _have_it_done(ctx: Context, question: Question[Any], sending: Sending) -> Any:
    try:
        answer = await _ask(ctx, question, sending)
    except Ended as end:
        # What stops one person from being asked does not stop the rest of the chain.
        raise Permanent(str(end)) from None
    if answer is None:
        raise Permanent("no answer came in time")
    if answer.choice == RETRY:
        start_over(ctx)
    if answer.choice == FAIL:
        raise Ended("error", f"{answer.by} chose to fail it")
    return answer.value


async def _ask(ctx: Context, question: Question[Any], sending: Sending) -> Answer[Any] | None:
    name = f"answer:{visit_id(ctx)}"
    wait = SignalWait(ctx, name, question.expires, decisive=True)
    if wait.was_over:
        sending.close()
        body = await wait.body()
    else:
        body = await _send_while_waiting(ctx, sending, wait)
    if body is None:
        # Expiry is a signal too, so that an answer at the last moment is either used or told that it is late.
        await send_signal(session_of(ctx).store, ctx.task_id, name)
        body = await wait_for_signal(ctx, name)
    return Answer.model_validate_json(body) if body else None


async def _send_while_waiting(ctx: Context, sending: Sending, wait: SignalWait) -> str | None:
    """An answer can come before the send is over, as while a receipt is awaited."""
    answered, sent = asyncio.ensure_future(wait.body()), asyncio.ensure_future(sending)
    try:
        await asyncio.wait([answered, sent], return_when=asyncio.FIRST_COMPLETED)
        if not answered.done():
            # If so, word of the answer or the expiry is on its way.
            with suppress(NoLongerOpen):
                sent.result()
            leave_lane(ctx)
        return await answered
    finally:
        for branch in (answered, sent):
            if not branch.cancel() and not branch.cancelled():
                branch.exception()
