"""What may follow a message's first send: the whole of a text that was cut, receipts, and escalation."""

from reach_fabric.fabric.content.aside import aside_if_long
from reach_fabric.fabric.delivery.receipts import await_receipt
from reach_fabric.fabric.host.signals import leave_lane
from reach_fabric.fabric.routing.case import Case
from reach_fabric.fabric.routing.decide import Hold, Send, decide_further
from reach_fabric.fabric.routing.desk import Desk, apart
from reach_fabric.fabric.routing.route import Note, Route, Sending
from reach_fabric.protocols.content import Message, Question
from reach_fabric.protocols.delivery import DeliveryRecord
from reach_fabric.protocols.outcomes import Permanent

_WHOLE = "ff"
"""Ends the delivery id of the whole, which is another message to a provider."""


def awaited_state(message: Message) -> str:
    """Nobody can answer a question that did not arrive, so it is followed until it has."""
    return "delivered" if isinstance(message, Question) and message.until == "sent" else message.until


def more_may_follow(case: Case) -> bool:
    """Whether another send is to come, or a report on an earlier one can still change what is done."""
    message, route, channels = case.delivery.message, case.route, case.settings.channels
    if route.owes_whole or route.escalates_at:
        return True
    if awaited_state(message) == "sent":
        return False
    carriers = [channels[channel].abilities for channel in _carriers(route) if channel in channels]
    if message.until == "sent":
        # Mail confirms nothing, but it bounces.
        return any(abilities.receipts or abilities.poll for abilities in carriers)
    return any(abilities.confirms(message.until) for abilities in carriers)


def closed(case: Case, record: DeliveryRecord) -> DeliveryRecord:
    """The message's last record, with all that was decided."""
    until = case.delivery.message.until
    if not _is_reached(record, until):
        case.route.add(
            Note("until", "ended", f"no channel that carried it reports it as {until}"), case.view.now
        )
    return record.model_copy(update={"decisions": case.route.decisions()})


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
        route.copied_on = sending.channel
    else:
        after = desk.message.escalate_after
        route.escalates_at = case.view.now + round(after * 1000) if after else 0
        if record.channel in route.undelivered:
            record = sent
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
    if 0 < route.escalates_at <= now and not _is_reached(record, awaited_state(case.delivery.message)):
        step = decide_further(case, is_copy=False)
        if isinstance(step, Send):
            return step, False
        if step:
            holds.append(step)
        else:
            route.escalates_at = 0
            route.add(Note("escalation", "ended", "they have no other channel"), now)
    return min(holds, key=lambda hold: hold.due or 0, default=None), False


def _carriers(route: Route) -> list[str]:
    """The channels on which it may yet be confirmed."""
    return [c for c in route.used if c != route.copied_on and c not in route.undelivered]


async def _wait(desk: Desk, case: Case, record: DeliveryRecord, due: int | None) -> DeliveryRecord:
    route, now = case.route, case.view.now
    with apart(f"receipt:{due}:{route.failures}"):
        timeout = None if due is None else max(due - now, 0) / 1000
        record, failure = await await_receipt(
            desk.ctx, record, awaited_state(desk.message), timeout, route.failures
        )
    if failure:
        case, route.failures = await desk.look(), route.failures + 1
        # A later channel that has it keeps the rest of its time.
        if _carriers(route)[-1:] == [failure.channel]:
            route.escalates_at = now
        if failure.channel in route.used:
            route.undelivered[failure.channel] = failure.reason
            route.add(Note("receipt", "failed", failure.reason, failure.channel), case.view.now)
        desk.save(case)
    return record


async def follow_up(desk: Desk, case: Case, record: DeliveryRecord) -> DeliveryRecord:
    route, until = case.route, awaited_state(desk.message)
    if route.sending and not case.view.is_sending:
        desk.take_back(case)
        case = await desk.look()
    elif route.sending:
        record, case = await _send(desk, case, route.sending, record), await desk.look()

    while True:
        now = case.view.now
        if 0 < route.escalates_at <= now and not _is_reached(record, until):
            # A receipt may have come while no handler was waiting for it.
            record = await _wait(desk, case, record, now)
        step, is_copy = await aside_if_long(desk.message, _next_step, case, record)
        if isinstance(step, Send):
            if not is_copy:
                leave_lane(desk.ctx)
            desk.note(case, step)
            sending, ledger, change = desk.begin(case, step, is_copy=is_copy)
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
            # A question stays open even then: a report can be wrong, and there are other ways to answer.
            if not dues and not _carriers(route) and desk.message.until != "sent":
                reasons = "; ".join(f"{channel}: {why}" for channel, why in route.undelivered.items())
                raise Permanent(f"it was not delivered, and they have no other channel ({reasons})")
            if not more_may_follow(case):
                break
            if step:
                desk.note(case, step)
            route.rounds, route.failed = route.rounds + bool(route.failed), []
            desk.save(case)
            leave_lane(desk.ctx)
            record = await _wait(desk, case, record, min(dues, default=None))
        case = await desk.look()
    return closed(case, record)
