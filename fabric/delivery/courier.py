"""One try at one send: store the intent, call the adapter, store its verdict, and decide what follows.

A try whose intent is stored and whose verdict is not was cut off, be it by a crash, a lost lease or a stop.
The store finds that at the next try of the same delivery, on whichever channel.
"""

import math
import time
from contextlib import suppress
from typing import Any

from reach_fabric.fabric.content.aside import aside_if_long
from reach_fabric.fabric.content.prepare import Unfit, prepare, shortfall
from reach_fabric.fabric.delivery import verdicts
from reach_fabric.fabric.delivery.alerts import raise_alert
from reach_fabric.fabric.delivery.jobs import next_time_of_day
from reach_fabric.fabric.delivery.labels import labels_for
from reach_fabric.fabric.delivery.receipts import can_time_out
from reach_fabric.fabric.delivery.tracking import Tracker
from reach_fabric.fabric.delivery.unsubscribe import LinkSigner
from reach_fabric.fabric.host.context import Context
from reach_fabric.fabric.host.failures import Decided, backoff, logger
from reach_fabric.fabric.host.signals import claim_of, session_of
from reach_fabric.fabric.people.client import People
from reach_fabric.fabric.replies.asking import answerable, note_sent
from reach_fabric.fabric.replies.links import without_link, without_links
from reach_fabric.fabric.store.sends import (
    Clearance,
    Ending,
    Following,
    Intent,
    Setback,
    begin_send,
    end_in_failure,
    end_in_success,
    provider_id_of,
)
from reach_fabric.protocols.abilities import ChannelProfile
from reach_fabric.protocols.channel import Channel, SendFailed, redact
from reach_fabric.protocols.delivery import Delivery, DeliveryRecord
from reach_fabric.protocols.errors import Rejected
from reach_fabric.protocols.events import instant
from reach_fabric.protocols.outcomes import Ended, Outcome
from reach_fabric.protocols.wording import clip

_LONGEST_REASON = 1000


class Courier:
    def __init__(self, channel: Channel[Any]) -> None:
        self._channel, self._settings = channel, channel.settings
        self.abilities = abilities = channel.profile(channel.settings).abilities
        terms = {"window": round(abilities.dedup_window * 1000), "can_ask": channel.defines("look_up")}
        self._safeguards = {name: value for name, value in terms.items() if value}
        self._terms = self._safeguards | ({"arrives": True} if abilities.success == "delivered" else {})
        self._is_followed = bool(abilities.receipts or abilities.poll or channel.defines("status"))
        self._issues_keys, self._calls_back = channel.defines("issue_key"), channel.defines("verify")
        self._signer = LinkSigner() if abilities.unsubscribe else None
        self._tracker = Tracker(channel.name, abilities, channel.fits)

    async def send(self, ctx: Context, delivery: Delivery, has_fallback: bool) -> DeliveryRecord:
        """Raises `Decided` unless it is sent, by this try or by an earlier one."""
        clearance = await self._clear(ctx, delivery, has_fallback)
        if clearance.verdict == "sent":
            abilities = session_of(ctx).settings.channels.get(clearance.channel, ChannelProfile()).abilities
            lack = await aside_if_long(delivery.message, shortfall, delivery, clearance.channel, abilities)
            delivery = delivery.model_copy(update={"cut": bool(lack)})
            return self._record(ctx, delivery, clearance.channel, clearance.at, clearance.provider_id)
        began = time.monotonic()
        try:
            delivery = await answerable(ctx, delivery, self.abilities)
            delivery = await self._prepare(ctx, await self._completed(ctx, delivery, clearance))
            shown = clearance.provider_id
            is_edit = shown is not None and await self._edit(shown, delivery)
            answer = shown if is_edit else await self._channel.send(delivery)
        except Ended:
            raise
        except Exception as error:
            failure = self._safe_to_show(error, delivery)
        else:
            provider_id = provider_id_of(answer)
            ending = Ending("sent", time.monotonic() - began, provider_id, edited=is_edit)
            end_in_success(session_of(ctx).store, claim_of(ctx), delivery.id, ending)
            return self._record(ctx, delivery, self._channel.name, clearance.at, provider_id)
        # Outside the `except`, so that no traceback can quote a secret.
        raise await self._failed(ctx, delivery, failure, time.monotonic() - began, has_fallback)

    async def _failed(
        self, ctx: Context, delivery: Delivery, failure: SendFailed, seconds: float, has_fallback: bool
    ) -> Decided:
        asked_pause = math.ceil(failure.retry_after * 1000) if failure.retry_after else None
        ending = Ending(failure.kind, seconds, retry_after=asked_pause)
        setback = await end_in_failure(session_of(ctx).store, claim_of(ctx), delivery.id, ending)
        return Decided(await self._after(ctx, delivery, failure, setback, has_fallback))

    async def _completed(self, ctx: Context, delivery: Delivery, clearance: Clearance) -> Delivery:
        """With what is known only at the moment of sending."""
        session, name = session_of(ctx), self._channel.name
        public_url = self._calls_back and session.settings.callbacks.public_url
        if not (public_url or self._signer or clearance.key or clearance.thread):
            return delivery
        known = {
            "callback_url": public_url and f"{public_url}/channels/{name}",
            "unsubscribe": self._signer and await self._signer.link(session, name, delivery),
            "provider_key": clearance.key,
            "thread": clearance.thread,
        }
        return delivery.model_copy(update={field: value for field, value in known.items() if value})

    async def _edit(self, provider_id: str, delivery: Delivery) -> bool:
        """False if that message can no longer be changed, as when it was deleted."""
        try:
            await self._channel.edit(provider_id, delivery)
        except NotImplementedError:
            return False
        except Exception as error:
            failure = verdicts.classified(error)
            if failure.kind in verdicts.FINAL:
                return False
            # To repeat an edit is harmless.
            kind = "transient" if failure.kind == "unknown" else failure.kind
            raise SendFailed(kind, str(failure), failure.retry_after) from None
        return True

    def _intent(self, ctx: Context, delivery: Delivery) -> Intent:
        terms: dict[str, Any] = self._terms.copy()
        abilities, waits = self.abilities, delivery.message.until != "sent"
        if self._never_resends(ctx):
            terms["never_resend"] = True
        if waits:
            terms["waits"] = True
        if self._is_followed:
            terms["follow"] = Following(
                timeout=round(abilities.receipt_timeout * 1000),
                expects=can_time_out(abilities),
                asks=self._channel.defines("status"),
                reads="read" in abilities.receipts,
                waits=waits,
                person=delivery.person,
                address=delivery.address if delivery.person else None,
            )
        # A digest of several senders' notes has no sender, and belongs to no one task.
        if abilities.edits and delivery.message.intent == "progress" and delivery.sender:
            terms["edits"] = delivery.address or ""
        recipient = (delivery.address or "") if self._settings.per_recipient else None
        return Intent(
            delivery.id, terms, recipient=recipient, needs_key=self._issues_keys, labels=labels_for(delivery)
        )

    async def _clear(self, ctx: Context, delivery: Delivery, has_fallback: bool) -> Clearance:
        """The store's word that this try may send, or that an earlier one has."""
        intent = self._intent(ctx, delivery)
        while True:
            clearance = await begin_send(session_of(ctx).store, claim_of(ctx), intent)
            match clearance.verdict:
                case "go" | "sent":
                    return clearance
                case "day":
                    intent.day_ends = next_time_of_day(clearance.at, self._settings.quota_timezone)
                case "key":
                    intent.key = await self._issue_key(ctx, delivery, has_fallback)
                    intent.needs_key = intent.key is not None
                case "ask":
                    answer = await self._look_up(ctx, delivery, clearance)
                    intent.found, intent.not_found = answer is not False, answer is False
                    intent.provider_id = provider_id_of(answer)
                case "wait":
                    why = "it waits for a turn under the channel's limits"
                    raise Decided(verdicts.waiting(why, clearance.pause / 1000))
                case "elsewhere":
                    why = f"a send on {clearance.channel} was cut off, and is repeated safely only there"
                    raise Decided(verdicts.giving_up(ctx._attempt.envelope, SendFailed("unknown", why)))
                case "review":
                    failure = _in_doubt(clearance.channel, clearance.copies)
                    await self._report(ctx, delivery, failure)
                    raise Decided(verdicts.giving_up(ctx._attempt.envelope, failure))

    async def _issue_key(self, ctx: Context, delivery: Delivery, has_fallback: bool) -> str | None:
        began = time.monotonic()
        try:
            return provider_id_of(await self._channel.issue_key())
        except NotImplementedError:
            return None
        except Exception as error:
            failure = self._safe_to_show(error, delivery)
        # No message has left, so there is no doubt.
        kind = "transient" if failure.kind == "unknown" else failure.kind
        failure = SendFailed(kind, str(failure), failure.retry_after)
        raise await self._failed(ctx, delivery, failure, time.monotonic() - began, has_fallback)

    async def _look_up(self, ctx: Context, delivery: Delivery, clearance: Clearance) -> str | bool:
        """Some providers know a message only by its text, so the adapter gets it as `send` did."""
        ago = (clearance.at - clearance.tried_at) / 1000
        try:
            delivery = await answerable(ctx, delivery, self.abilities)
            delivery = await self._prepare(ctx, await self._completed(ctx, delivery, clearance))
            return await self._channel.look_up(delivery.model_copy(update={"tried_ago": ago}))
        except Ended:
            raise
        except Exception as error:
            why = f"the provider cannot say whether it was sent: {self._safe_to_show(error, delivery)}"
        pause = verdicts.pause_after(ctx.attempt, self._settings, ctx.limits)
        failure = SendFailed("unknown", why)
        raise Decided(verdicts.retrying(ctx._attempt.envelope, failure, Setback(), pause, is_last=False))

    async def _after(
        self, ctx: Context, delivery: Delivery, failure: SendFailed, setback: Setback, has_fallback: bool
    ) -> Outcome:
        task = ctx._attempt.envelope
        logger.warning("a send of %s on %s failed as %s: %s", delivery.id, task.to, failure.kind, failure)
        if failure.kind == "throttled":
            pause = 0 if failure.retry_after else backoff(ctx._attempt.past.deferrals + 1, ctx.limits)
            if has_fallback and (setback.outage or setback.waited / 1000 + pause > self._settings.patience):
                return verdicts.giving_up(task, failure, setback.outage)
            return verdicts.waiting(str(failure), pause)
        if failure.kind in verdicts.FINAL:
            await self._report(ctx, delivery, failure)
            return verdicts.giving_up(task, failure)

        # A channel that hung once may well hang again, so the one resend is better spent on another.
        is_unsafe = failure.kind == "unknown" and not self._safeguards
        is_last = has_fallback and (is_unsafe or bool(setback.outage))
        if is_unsafe and setback.copies > (0 if self._never_resends(ctx) else 1):
            failure, is_last = _in_doubt(self._channel.name, setback.copies, f" ({failure})"), True
            await self._report(ctx, delivery, failure)
        pause = verdicts.pause_after(ctx.attempt, self._settings, ctx.limits)
        return verdicts.retrying(task, failure, setback, pause, is_last)

    async def _report(self, ctx: Context, delivery: Delivery, failure: SendFailed) -> None:
        """A dead address is suppressed. Any other final failure needs an operator."""
        name = self._channel.name
        if failure.kind == "refused" and delivery.person is not None:
            people = People(session_of(ctx))
            with suppress(Rejected):
                await people.suppress(delivery.person, name, address=delivery.address, reason=str(failure))
            return
        # An alert outlives a person's erasure, and providers quote addresses.
        text = str(failure).replace(delivery.address, "(the address)") if delivery.address else str(failure)
        await raise_alert(ctx, "send_review" if failure.kind == "review" else "send_failed", name, text)

    def _never_resends(self, ctx: Context) -> bool:
        return ctx.priority == "bulk" or self._settings.on_unknown == "review"

    async def _prepare(self, ctx: Context, delivery: Delivery) -> Delivery:
        try:
            plain = await aside_if_long(
                delivery.message, prepare, delivery, self._channel.name, self.abilities, self._channel.fits
            )
        except Unfit as error:
            raise SendFailed("permanent", str(error)) from None
        return (
            await self._tracker.tracked(session_of(ctx), delivery, plain)
            if delivery.message.origin
            else plain
        )

    def _safe_to_show(self, error: Exception, delivery: Delivery) -> SendFailed:
        failure = verdicts.classified(error)
        reason = clip(
            without_links(without_link(redact(str(failure), self._settings), delivery)), _LONGEST_REASON
        )
        return SendFailed(failure.kind, reason, failure.retry_after)

    @staticmethod
    def _record(
        ctx: Context, delivery: Delivery, channel: str, at: int, provider_id: str | None
    ) -> DeliveryRecord:
        note_sent(ctx, delivery, provider_id)
        return DeliveryRecord(
            id=delivery.id,
            channel=channel,
            person=delivery.person,
            sent_at=instant(at),
            provider_id=provider_id,
            cut=delivery.cut,
            whole_on=delivery.whole_on,
        )


def _in_doubt(channel: str, copies: int, detail: str = "") -> SendFailed:
    rule = "it was already resent once" if copies > 1 else "it may not be resent"
    return SendFailed(
        "review",
        f"it is unknown whether it arrived: a send on {channel} was cut off{detail}, and {rule}. "
        "Replay the task to send it again.",
    )
