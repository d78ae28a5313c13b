"""The router's handler. It keeps a person's lane until their message is sent, dropped or put on hold.

Each send is written down and counted before it is made, and a rerun goes on from what was written. So nothing
is sent or counted twice, whatever has changed in between.
"""

from collections.abc import Sequence
from typing import Any, NoReturn

from reach_fabric.fabric.agent import Agent
from reach_fabric.fabric.content.aside import aside, aside_if_long
from reach_fabric.fabric.content.inspect import fingerprint
from reach_fabric.fabric.delivery.alerts import raise_alert
from reach_fabric.fabric.delivery.notice import conclude, message_for
from reach_fabric.fabric.host.context import Context
from reach_fabric.fabric.host.signals import session_of
from reach_fabric.fabric.routing.case import Case, Cases
from reach_fabric.fabric.routing.decide import Drop, Hold, HurryAhead, Send, Step, decide
from reach_fabric.fabric.routing.desk import Desk
from reach_fabric.fabric.routing.digests import Gathering, can_merge, member_record
from reach_fabric.fabric.routing.follow_up import closed, follow_up, more_may_follow
from reach_fabric.fabric.routing.gates import Gate, pass_gates
from reach_fabric.fabric.routing.route import Note, Route
from reach_fabric.fabric.routing.words import stop_blocked_words
from reach_fabric.fabric.store.routes import said
from reach_fabric.protocols.address import ROUTER
from reach_fabric.protocols.content import Question
from reach_fabric.protocols.delivery import DeliveryRecord, DeliveryStatus
from reach_fabric.protocols.identity import derived_id
from reach_fabric.protocols.limits import Replicas
from reach_fabric.protocols.outcomes import Ended, Permanent


class Router:
    def __init__(self, gates: Sequence[Gate]) -> None:
        self._gates, self._cases = gates, Cases()

    async def __call__(self, ctx: Context, payload: Any) -> Any:
        message = message_for(ctx, payload)
        return await conclude(ctx, message, self._deliver(Desk(ctx, message, self._cases)))

    async def _deliver(self, desk: Desk) -> DeliveryRecord:
        while True:
            case = await desk.look()
            route, view = case.route, case.view
            if route.record:
                return await follow_up(desk, case, DeliveryRecord.model_validate_json(route.record))
            if view.carried:
                status, of_digest = view.carried
                return member_record(
                    DeliveryRecord.model_validate_json(of_digest), desk.id, status, route, view.now
                )
            if route.sending and not view.is_sending:
                desk.take_back(case)
                continue
            if route.sending:
                record = await desk.send(case, route.sending)
            elif self._gates and not route.is_admitted:
                await _screen(desk, case)
                if why := await pass_gates(desk.ctx, self._gates, case):
                    return _dropped(desk, case, why, "dropped")
                continue
            else:
                if route.held_at or case.settings.policy.blocked_words:
                    await _screen(desk, case)
                step = await aside_if_long(desk.message, decide, case)
                if isinstance(step, Hold | HurryAhead):
                    desk.pause(case, step)
                desk.note(case, step)
                if isinstance(step, Drop):
                    return _dropped(desk, case, step.note, step.status)
                if not isinstance(step, Send):
                    desk.save(case)
                    await _give_up(desk, step)
                may_merge = step.merges and view.backlog > 1 and not route.was_tried
                is_digest = route.digest or (may_merge and can_merge(desk.message))
                record = await (_send_digest if is_digest else _send_alone)(desk, case, step)
            if record:
                return await _after_sending(desk, case, record)


async def _screen(desk: Desk, case: Case) -> None:
    ctx, message, held_at = desk.ctx, desk.message, case.route.held_at
    if held_at and isinstance(message, Question) and held_at + message.expires * 1000 <= case.view.now:
        raise Ended("expired", "it could not be asked in time")
    await stop_blocked_words(ctx, message)


async def _give_up(desk: Desk, step: Step) -> NoReturn:
    if not any(option.bar and option.bar.rule == "test" for option in step.options):
        raise Permanent(step.note.reason)
    await raise_alert(desk.ctx, "test_traffic", desk.ctx.sender or "a caller", step.note.reason)
    raise Ended("blocked", step.note.reason)


def _dropped(desk: Desk, case: Case, why: Note, status: DeliveryStatus) -> DeliveryRecord:
    case.route.add(why, case.view.now)
    if isinstance(desk.message, Question):
        desk.save(case)
        raise Ended("blocked", f"{case.person.id} cannot be asked: {why.reason}")
    return DeliveryRecord(id=desk.id, person=case.person.id, status=status, decisions=case.route.decisions())


async def _send_alone(desk: Desk, case: Case, step: Send) -> DeliveryRecord | None:
    sending, ledger, change = desk.begin(case, step, [desk.message])
    sending.whole_on = step.whole_on
    desk.save(case, ledger, change)
    return await desk.send(case, sending)


async def _gather(desk: Desk, case: Case, channel: str) -> Gathering:
    ctx = desk.ctx
    gathering = Gathering(case, channel, None if ctx.conversation == ctx.task_id else ctx.conversation)
    page = await desk.routes.on_hold(0)
    while page:
        has_room = await aside(gathering.take, page)
        if not has_room:
            break
        page = await desk.routes.on_hold(page[-1].place)
    if case.cohort.rules.no_repeat:
        fingerprints = [fingerprint(message) for message in gathering.shown]
        gathering.drop_repeats(await said(session_of(ctx).store, ctx.address, fingerprints))
    return gathering


async def _send_digest(desk: Desk, case: Case, step: Send) -> DeliveryRecord | None:
    gathering = await _gather(desk, case, step.channel)
    message = await aside(gathering.close)
    first, *others = members = gathering.members
    route = case.route
    if not others and not route.digest:
        return await _send_alone(desk, case, step)

    sending, ledger, change = desk.begin(case, step, gathering.shown, carries=message)
    # Should it fail, it keeps its id and can only lose members, so a provider may drop it as a repeat.
    sending.id = route.digest[0] if route.digest else desk.id + derived_id(members[-1].id)[:8]
    route.digest = sending.id, members[-1].place
    sending.status, sending.whole_on = first.status, step.whole_on if first.status == "sent" else None
    desk.save(case, ledger, change)
    desk.routes.enlist([(member.id, member.status, member.labels) for member in others])
    senders = {member.sender for member in members if member.message}
    sender = senders.pop() if len(senders) == 1 else None
    record = await desk.send(case, sending, id=sending.id, message=message, sender=sender)
    if record:
        now = case.view.now
        records = (member_record(record, m.id, m.status, Route.read(m.route), now) for m in others)
        desk.routes.discharge([(ended.id, ended.model_dump_json()) for ended in records])
    return record


async def _after_sending(desk: Desk, case: Case, record: DeliveryRecord) -> DeliveryRecord:
    route, sending = case.route, case.route.sending
    assert sending
    if sending.status:
        record = member_record(record, desk.id, sending.status, route, case.view.now)
    route.owes_whole = record.cut and sending.whole_on is not None
    if record.cut and not route.owes_whole:
        route.add(
            Note("size", "cut", "no channel of theirs can carry the whole", sending.channel), case.view.now
        )
    route.used, patience = [sending.channel], round((desk.message.escalate_after or 0) * 1000)
    route.escalates_at = patience and case.view.now + patience
    if not more_may_follow(case):
        return closed(case, record)
    route.sending, route.failed, route.record = None, [], record.model_dump_json()
    case = await desk.look()
    # The time for a receipt runs from the end of the send.
    route.escalates_at = patience and case.view.now + patience
    desk.save(case)
    return await follow_up(desk, case, record)


def router_agent(replicas: Replicas, gates: Sequence[Gate]) -> Agent[Any, Any]:
    """The policy is not among its arguments: it follows the stored settings."""
    return Agent(Router, {"name": ROUTER, "replicas": replicas}, address=ROUTER, arguments=(tuple(gates),))
