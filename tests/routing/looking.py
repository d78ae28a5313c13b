"""What the routing tests ask of a running app."""

from datetime import timedelta
from zoneinfo import ZoneInfo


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
