"""What may follow a message's first send: the whole of a text that was cut, receipts, and escalation."""

from reach_fabric.fabric.delivery.receipts import await_receipt
from reach_fabric.fabric.host.signals import leave_lane
from reach_fabric.fabric.routing.case import Case
from reach_fabric.fabric.routing.decide import Hold, Send, decide_further
from reach_fabric.fabric.routing.desk import Desk, apart
from reach_fabric.fabric.routing.route import Note, Sending
from reach_fabric.protocols.content import DeliveryRecord

_WHOLE = "ff"
"""Ends the delivery id of the whole, which is another message to a provider."""


def _is_reached(record: DeliveryRecord, until: str) -> bool:
    return until == "sent" or record.status in (until, "read")


async def _send(desk: Desk, case: Case, sending: Sending, record: DeliveryRecord) -> DeliveryRecord:
    """Returns the message's record, with what this send adds to it."""
    sent = await desk.send(case, sending, id=sending.id or desk.id)
    if not sent:
        return record
    case = await desk.look()
    route = case.route
    if sending.id:
        route.owes_whole, record = False, record.model_copy(update={"whole_on": sending.channel})
    else:
        route.escalates_at = case.view.now + round((desk.message.escalate_after or 0) * 1000)
    route.used.append(sending.channel)
    route.sending, route.record = None, record.model_dump_json()
    desk.save(case)
    return record


def _next_step(case: Case, record: DeliveryRecord) -> tuple[Send | Hold | None, bool]:
    """And whether it is about the whole."""
    route, now, holds = case.route, case.view.now, []
    if route.owes_whole:
        step = decide_further(case, is_copy=True)
        if isinstance(step, Send):
            return step, True
        if step:
            holds.append(step)
        else:
            route.owes_whole = False
            route.add(Note("size", "cut", "no channel is left that can carry the whole"), now)
    if 0 < route.escalates_at <= now and not _is_reached(record, case.delivery.message.until):
        step = decide_further(case, is_copy=False)
        if isinstance(step, Send):
            return step, False
        if step:
            holds.append(step)
        else:
            route.escalates_at = 0
            route.add(Note("escalation", "ended", "they have no other channel"), now)
    return min(holds, key=lambda hold: hold.due or 0, default=None), False


async def _wait(desk: Desk, record: DeliveryRecord, due: int | None, now: int) -> DeliveryRecord:
    with apart(f"receipt:{due}"):
        timeout = None if due is None else max(due - now, 0) / 1000
        return await await_receipt(desk.ctx, record, desk.message.until, timeout)


async def follow_up(desk: Desk, case: Case, record: DeliveryRecord) -> DeliveryRecord:
    route, until = case.route, desk.message.until
    if route.sending and not case.view.is_sending:
        desk.take_back(case)
        case = await desk.look()
    elif route.sending:
        record, case = await _send(desk, case, route.sending, record), await desk.look()

    while True:
        now = case.view.now
        if 0 < route.escalates_at <= now and not _is_reached(record, until):
            # A receipt may have come while no handler was waiting for it.
            record = await _wait(desk, record, now, now)
        step, is_copy = _next_step(case, record)
        if isinstance(step, Send):
            if not is_copy:
                leave_lane(desk.ctx)
            desk.note(case, step)
            sending, ledger, change = desk.begin(case, step.channel, step.ledger, is_copy=is_copy)
            sending.id = desk.id + _WHOLE if is_copy else None
            desk.save(case, ledger, change)
            record = await _send(desk, case, sending, record)
        elif _is_reached(record, until):
            if not step:
                break
            leave_lane(desk.ctx)
            desk.pause(case, step)
        else:
            dues = [due for due in (step and step.due, route.escalates_at) if due and due > now]
            channels = case.settings.channels
            if not dues and not any(
                c in channels and channels[c].abilities.confirms(until) for c in route.used
            ):
                route.add(Note("until", "ended", f"no channel that carried it reports it as {until}"), now)
                break
            if step:
                desk.note(case, step)
            route.rounds, route.failed = route.rounds + bool(route.failed), []
            desk.save(case)
            leave_lane(desk.ctx)
            record = await _wait(desk, record, min(dues, default=None), now)
        case = await desk.look()
    return record.model_copy(update={"decisions": route.decisions()})
