"""The message that a person or a channel gets, be it mail or a task that was handed to them."""

from typing import Any

import pydantic_core

from reach_fabric.fabric.host.context import Context
from reach_fabric.protocols.address import is_for_people
from reach_fabric.protocols.content import DeliveryRecord, Message
from reach_fabric.protocols.outcomes import Permanent
from reach_fabric.protocols.wording import clip

_SHOWN_PAYLOAD = 500


def message_for(ctx: Context, payload: Any) -> Message:
    if not ctx.handoffs:
        return Message.model_validate(payload)
    agents = [record for record in ctx.handoffs if not is_for_people(record.address)]
    lines = [f"{record.address}: {record.reason}" for record in agents]
    lines += [
        f"Input: {clip(pydantic_core.to_json(payload).decode(), _SHOWN_PAYLOAD)}",
        f"Details: reach trace {ctx.task_id}",
    ]
    return Message("\n".join(lines), title=f"A task for {ctx.handoffs[0].address} needs attention")


def conclude(ctx: Context, record: DeliveryRecord) -> DeliveryRecord:
    """Telling someone of a failed task does not do that task, so it moves on down its chain."""
    if ctx.handoffs:
        raise Permanent(f"told on {record.channel}")
    return record
