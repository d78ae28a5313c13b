"""What the routing tests ask of a running app."""

import asyncio
from datetime import timedelta
from zoneinfo import ZoneInfo

from reach_fabric.fabric.delivery.receipts import record_receipt
from reach_fabric.protocols.channel import Receipt

READS = {"abilities": {"receipts": ["read"]}}


def texts(fabric, person=None):
    return [sent.text for sent in fabric.sent if person in (None, sent.person)]


def ways(fabric):
    return [(sent.channel, sent.text) for sent in fabric.sent]


def reasons(record):
    return [(decision.rule, decision.outcome) for decision in record.decisions]


async def submit_all(fabric, address, messages, **options):
    tasks = [await fabric.submit(address, message, **options) for message in messages]
    await fabric.settle()
    return tasks


async def statuses(tasks):
    return [(await task.result(timeout=5)).status for task in tasks]


async def advance_to(fabric, hour, zone="Asia/Shanghai"):
    now = (await fabric.now()).astimezone(ZoneInfo(zone))
    then = now.replace(hour=hour, minute=0, second=1, microsecond=0)
    await fabric.advance((then - now) % timedelta(days=1))


def crowd(size, prefix="p", **profile):
    ids = [f"{prefix}{number}" for number in range(size)]
    return {id: {"addresses": {"chat": f"@{id}", "mail": f"{id}@example.com"}, **profile} for id in ids}


async def play_opens(fabric, opened):
    """Each is a channel and a delivery's id. They are opened within an hour, and five more pass."""
    session, hour = fabric._session, 3_600_000
    await session.store.advance(hour // 2)
    await asyncio.gather(*(record_receipt(session, channel, Receipt(id, "read")) for channel, id in opened))
    await session.store.advance(5 * hour + hour // 2)


async def send_round(fabric, people, message, opens, **options):
    records = await asyncio.gather(*(fabric.ask(f"person:{id}", message, **options) for id in people))
    await play_opens(fabric, [(one.channel, one.id) for one in records if opens(one.person, one.channel)])
    return records
