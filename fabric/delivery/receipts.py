"""Receipts: a channel's word that a delivery has arrived or was read, and the wait for one."""

from typing import get_args

from reach_fabric.fabric.host.context import Context
from reach_fabric.fabric.host.signals import session_of, wait_for_signal
from reach_fabric.fabric.session import Session
from reach_fabric.fabric.store.sends import ledger_of, store_receipt
from reach_fabric.protocols.abilities import Confirmation
from reach_fabric.protocols.channel import Receipt
from reach_fabric.protocols.content import DeliveryRecord
from reach_fabric.protocols.events import instant
from reach_fabric.protocols.options import When

_LONGEST_ID = 128


async def record_receipt(session: Session, channel: str, receipt: Receipt) -> bool:
    """Whether such a delivery is stored. The first receipt of each status counts, so a repeat is safe."""
    if len(receipt.delivery_id) > _LONGEST_ID or not receipt.delivery_id.isascii():
        return False
    return await store_receipt(session.store, receipt.delivery_id, channel, receipt.status)


async def await_receipt(
    ctx: Context, record: DeliveryRecord, until: str, timeout: When | None = None
) -> DeliveryRecord:
    """The record of this task's delivery, once it has come as far as `until` or the time is up."""
    if until not in get_args(Confirmation):
        return record
    in_time = await wait_for_signal(ctx, f"{until}:{record.id}", timeout) is not None
    ledger = await ledger_of(session_of(ctx).store, record.id)
    # A rerun must decide as the first run did, although the receipt may have come since.
    read = ledger.read if in_time else None
    delivered = ledger.delivered if in_time or until == "read" else None
    changes = {
        "status": "read" if read else "delivered" if delivered else record.status,
        "delivered_at": delivered and instant(delivered),
        "read_at": read and instant(read),
    }
    return record.model_copy(update=changes)
