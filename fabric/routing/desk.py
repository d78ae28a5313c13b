"""One run of the router's handler and the store: it reads a case, and writes down and carries out a step."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from reach_fabric.fabric.content.inspect import fingerprint
from reach_fabric.fabric.delivery.sending import Unsent, delivery_id, send_on
from reach_fabric.fabric.host.context import Context
from reach_fabric.fabric.host.journal import current_step
from reach_fabric.fabric.host.signals import claim_of, session_of, via_of
from reach_fabric.fabric.routing.case import Case, Cases
from reach_fabric.fabric.routing.decide import Hold, HurryAhead, Send, Step
from reach_fabric.fabric.routing.goals import charge_of
from reach_fabric.fabric.routing.learning import watch_of
from reach_fabric.fabric.routing.ledger import Ledger, Sent
from reach_fabric.fabric.routing.route import Note, Route, Sending
from reach_fabric.fabric.store.routes import Change, Pause, Routes
from reach_fabric.protocols.address import PERSON
from reach_fabric.protocols.content import Message
from reach_fabric.protocols.delivery import DeliveryRecord
from reach_fabric.protocols.errors import Rejected
from reach_fabric.protocols.outcomes import Permanent
from reach_fabric.protocols.wording import clip

_LONGEST_REASON = 300
_LONGEST_PAUSE, _PAUSE_PER_MESSAGE = 900_000, 10
"""Milliseconds. With very many on hold, at most 100 a second are looked at before their time."""


@contextmanager
def apart(name: str) -> Iterator[None]:
    """Name the subtasks asked for inside apart from all others.

    A rerun goes on from its stored route instead of asking again for all that earlier runs did, which the
    journal would otherwise take for divergence.
    """
    outer = current_step.set(name)
    try:
        yield
    finally:
        current_step.reset(outer)


class Desk:
    def __init__(self, ctx: Context, message: Message, cases: Cases) -> None:
        self.ctx, self._cases, self._session = ctx, cases, session_of(ctx)
        self.message, self.id = message, delivery_id(ctx)
        self.routes = Routes(self._session.store, claim_of(ctx))
        self._route: Route | None = None
        self._sends = 0

    async def look(self) -> Case:
        """The person, the rules and the channels as they are now."""
        ctx = self.ctx
        fields = {"id": self.id, "sender": ctx.sender, "conversation": ctx.conversation}
        person_id = ctx.address.removeprefix(PERSON)
        case = await self._cases.open(
            self._session,
            ctx.task_id,
            person_id,
            self.message,
            ctx.priority,
            via_of(ctx),
            self._route,
            fields,
        )
        if case is None:
            raise Permanent(f"{person_id} is no longer among the app's people")
        if self._route is None and not case.route.sending:
            case.route.failed = []
        self._route = case.route
        return case

    def note(self, case: Case, step: Step) -> bool:
        """Returns whether the step is news."""
        for option in step.options:
            if option.bar and option.bar.rule != "failure":
                case.route.add(
                    Note(option.bar.rule, "skipped", option.bar.reason, option.channel), case.view.now
                )
        return case.route.add(step.note, case.view.now)

    def save(self, case: Case, ledger: Ledger | None = None, change: Change | None = None) -> None:
        """With a ledger, the store has the handler run again if another has changed it meanwhile."""
        change = change or Change()
        change.arm = case.cohort.arm
        if ledger is not None:
            change.entry = ledger.entry(case.view.ledger, case.cohort.rules, case.view.now)
        self.routes.note(case.route.write(), change)

    def pause(self, case: Case, step: Hold | HurryAhead) -> NoReturn:
        """End this run. The store keeps the task's place, and no handler stays in memory for it."""
        route, is_news = case.route, self.note(case, step)
        route.held_at = route.held_at or case.view.now
        if isinstance(step, HurryAhead):
            self.save(case)
            self.routes.hurry(step.how)
        else:
            route.rounds += bool(route.failed)
            # Whatever passes it now must keep off these, even if one comes back this very moment.
            route.failed = [o.channel for o in step.options if o.bar and o.bar.until == 0]
            self.save(case, step.ledger)
            text = f"held: {step.note.reason}" if is_news else None
            # The rules or the person may change before a long hold is over.
            spread = max(_LONGEST_PAUSE, case.view.crowd * _PAUSE_PER_MESSAGE)
            due = step.due and min(step.due, case.view.now + spread)
            self.routes.hold(Pause(due, step.aside, case.view.hurry, text))
        attempt = self.ctx._attempt
        attempt.interrupt()
        attempt.require_open()
        raise AssertionError("an interrupted attempt is not open")

    def begin(
        self,
        case: Case,
        step: Send,
        says: list[Message] | None = None,
        *,
        is_copy: bool = False,
        carries: Message | None = None,
    ) -> tuple[Sending, Ledger | None, Change]:
        """Name a send, and count it. It is for the caller to save. `carries` is a digest."""
        channel, ledger = step.channel, step.ledger
        self._sends += 1
        sending = case.route.sending = Sending(channel, f"{claim_of(self.ctx)[1]}.{self._sends}")
        rules, change = case.cohort.rules, Change(sends=True)
        if not is_copy:
            change.watch = watch_of(case, carries or self.message, channel)
        if self.message.goal:
            watch = change.watch[1] if change.watch else None
            change.charge = charge_of(case, self.message.goal, channel, step.options[0].is_rationed, watch)
            self._cases.tallies.add(change.charge)
        if says and rules.no_repeat and case.is_notice:
            change.says, change.window = (
                [fingerprint(message) for message in says],
                round(rules.no_repeat * 1000),
            )
        if case.is_paced and (rules.storms.enabled or rules.caps):
            return (
                sending,
                ledger.with_sent(Sent(case.view.now, channel, self._mark(sending), is_copy)),
                change,
            )
        return sending, ledger if change.says else None, change

    def _mark(self, sending: Sending) -> str:
        return f"{self.id[:10]}{sending.key}"

    async def send(self, case: Case, sending: Sending, **changes: object) -> DeliveryRecord | None:
        """Carry out a saved send, or find it. None if it failed, which the route then says."""
        channel, delivery = sending.channel, case.delivery
        address = case.person.addresses.get(channel)
        if changes or sending.whole_on or address != delivery.address:
            delivery = delivery.model_copy(
                update={"address": address, "whole_on": sending.whole_on, **changes}
            )
        try:
            with apart(sending.key):
                return await send_on(self.ctx, channel, delivery, sending.key)
        except Unsent as unsent:
            if unsent.kind == "review":
                raise
            is_final, why, pause = (
                unsent.kind in ("permanent", "refused", "blocked"),
                str(unsent),
                # The store knows when a quota or a throttle ends, also after a reload.
                None if unsent.kind == "throttled" else unsent.retry_after,
            )
        except Rejected as rejected:
            is_final, why, pause = True, str(rejected), None
        case, why = await self.look(), clip(why, _LONGEST_REASON)
        route, now = case.route, case.view.now
        route.was_tried = True
        if is_final:
            route.refused[channel] = why
        elif pause:
            route.resting[channel] = now + round(pause * 1000)
        else:
            route.failed.append(channel)
        if route.add(Note("fallback", "failed", why, channel), now):
            self.ctx.progress(f"{channel} failed: {why}")
        self.take_back(case)
        return None

    def take_back(self, case: Case) -> None:
        """Uncount the send in progress, which has failed or was never stored."""
        sending, case.route.sending = case.route.sending, None
        ledger = case.ledger.without(self._mark(sending)) if sending else case.ledger
        self.save(case, None if ledger == case.ledger else ledger, Change(unsent=True))
