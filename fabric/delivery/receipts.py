"""Receipts: a channel's word on what became of a delivery, the asking for one, and the wait for one.

The states are in the store's trails.lua, where a receipt and all that follows from it are one step.
"""

from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, get_args

from reach_fabric.fabric.host.context import Context
from reach_fabric.fabric.host.signals import session_of, wait_for_signal
from reach_fabric.fabric.people.client import People
from reach_fabric.fabric.replies.intake import find_by_address
from reach_fabric.fabric.replies.links import without_links
from reach_fabric.fabric.session import Session
from reach_fabric.fabric.store.questions import Clues, Questions
from reach_fabric.fabric.store.sends import News, ledger_of, provider_id_of, store_receipt
from reach_fabric.fabric.store.upkeep import Awaited
from reach_fabric.protocols.abilities import Abilities, Confirmation
from reach_fabric.protocols.channel import Channel, ChannelSettings, Receipt, Sent, excerpt
from reach_fabric.protocols.delivery import DeliveryRecord
from reach_fabric.protocols.events import instant
from reach_fabric.protocols.identity import derived_id
from reach_fabric.protocols.options import When

_LONGEST_ID = 128


class Undelivered(NamedTuple):
    channel: str
    reason: str


def can_time_out(abilities: Abilities) -> bool:
    """A message that is merely unread is not overdue."""
    return "delivered" in abilities.receipts and abilities.success != "delivered"


async def record_receipt(
    session: Session, channel: str, receipt: Receipt, settings: ChannelSettings | None = None
) -> bool:
    """Whether such a delivery is stored. A repeat changes nothing. `settings` has what to redact."""
    delivery_id = receipt.delivery_id or None
    if delivery_id and (len(delivery_id) > _LONGEST_ID or not delivery_id.isascii()):
        delivery_id = None
    reason = receipt.reason and excerpt(without_links(receipt.reason), settings or ChannelSettings())
    news = News(receipt.status, delivery_id, provider_id_of(receipt.provider_id) or None, reason or None)
    verdict = (
        await store_receipt(session.store, channel, news) if delivery_id or news.provider_id else "unknown"
    )
    if receipt.status == "refused" and receipt.address and verdict != "followed":
        await _suppress_once(session, channel, receipt.address, news)
    return verdict != "unknown"


async def _suppress_once(session: Session, channel: str, address: str, news: News) -> None:
    """A bounce can outlive its delivery's record. A repeat must not undo an operator's `unsuppress`."""
    questions, digest = (
        Questions(session.store),
        derived_id(channel, news.delivery, news.provider_id, address),
    )
    if (await questions.survey(Clues(digest, channel, None))).is_repeat:
        return
    if person := await find_by_address(session, channel, address):
        await People(session).suppress(
            person.id, channel, address=address, reason=news.reason or "it bounced"
        )
    await questions.heard(digest)


async def ask_after(session: Session, channel: Channel[Any], awaited: Awaited) -> None:
    """Store what the provider says of a delivery, if it can be asked."""
    if awaited.state is None:
        return
    with suppress(NotImplementedError):
        sent = Sent(awaited.id, awaited.provider_id, awaited.address, instant(awaited.at))
        if receipt := await channel.status(sent):
            about_it = replace(receipt, delivery_id=awaited.id, provider_id=None)
            await record_receipt(session, channel.name, about_it, channel.settings)


async def await_receipt(
    ctx: Context, record: DeliveryRecord, until: str, timeout: When | None = None, failures: int = 0
) -> tuple[DeliveryRecord, Undelivered | None]:
    """The record of this task's delivery, once it has come as far as `until` or the time is up.

    It also ends with the first failure past the `failures` that the caller knows of.
    """
    if until not in get_args(Confirmation):
        return record, None
    news = await wait_for_signal(ctx, f"{until}:{record.id}{f':{failures}' if failures else ''}", timeout)
    ledger = await ledger_of(session_of(ctx).store, record.id)
    # A rerun must decide as the first run did, although the receipt may have come since.
    in_time = news == ""
    read = ledger.read if in_time else None
    delivered = ledger.delivered if in_time or until == "read" else None
    changes = {
        "status": "read" if read else "delivered" if delivered else record.status,
        "delivered_at": delivered and instant(delivered),
        "read_at": read and instant(read),
    }
    return record.model_copy(update=changes), Undelivered(*ledger.failures[failures]) if news else None
