"""What is done for a channel from time to time: ask after deliveries, poll, and correct the quota."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from datetime import datetime, time, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from reach_fabric.fabric.delivery.incoming import Incoming, fault_of
from reach_fabric.fabric.delivery.receipts import ask_after, can_time_out
from reach_fabric.fabric.host.failures import logger
from reach_fabric.fabric.session import Session
from reach_fabric.fabric.store.alerts import alert_terms
from reach_fabric.fabric.store.upkeep import Awaited, Job, JobEnding, Turn
from reach_fabric.protocols.channel import Channel, ChannelSettings, SendFailed
from reach_fabric.protocols.events import instant

_ASKED_AT_ONCE = 4
_LONGEST_CALL = 300
"""Seconds. Adapters bound their own calls; this stops one that does not."""
_THROTTLED_PAUSE, _QUOTA_RETRY, _STATUS_RETRY = 60, 3600, 60
_OVERDUE = "a delivery got no receipt in time, and was put up for review"

KeepCursor = Callable[[str | None], Awaitable[bool]]


def jobs_of(adapter: type[Channel[Any]], settings: ChannelSettings) -> list[Job]:
    abilities = adapter.profile(settings).abilities
    wanted: dict[Job, object] = {
        "status": adapter.defines("status") or can_time_out(abilities),
        "poll": adapter.defines("poll") and abilities.poll,
        "quota": adapter.defines("quota_used") and settings.quota,
        "replay": adapter.defines("parse"),
    }
    return [job for job, is_wanted in wanted.items() if is_wanted]


def next_time_of_day(now: int, zone_name: str, of_day: time = time()) -> int:
    """Tomorrow's, in milliseconds."""
    zone = ZoneInfo(zone_name)
    tomorrow = instant(now).astimezone(zone).date() + timedelta(days=1)
    return round(datetime.combine(tomorrow, of_day, zone).timestamp() * 1000)


def _ending(seconds: float | None, error: str | None = None) -> JobEnding:
    return JobEnding(None if seconds is None else math.ceil(seconds * 1000), error)


class Jobs:
    def __init__(self, session: Session, incoming: Incoming) -> None:
        self._session, self._incoming, self._store = session, incoming, incoming.store
        self._channel, self._settings = incoming.channel, incoming.channel.settings
        self._poll_every = self._channel.profile(self._settings).abilities.poll

    async def run(self, job: Job, turn: Turn, keep_cursor: KeepCursor) -> JobEnding:
        try:
            match job:
                case "status":
                    return await self._ask_after_awaited()
                case "poll":
                    return await self._poll(turn.cursor, keep_cursor)
                case "quota":
                    return await self._correct_quota(turn.now)
                case "replay":
                    return _ending(None, await self._incoming.replay())
        except NotImplementedError:
            return _ending(86400)
        except Exception as error:
            pauses = {"status": _STATUS_RETRY, "poll": self._poll_every, "quota": _QUOTA_RETRY}
            asked = error.retry_after if isinstance(error, SendFailed) else None
            pause = max(pauses[job], asked or 0) if job in pauses else None
            return _ending(pause, fault_of(error, self._settings))

    async def _ask_after_awaited(self) -> JobEnding:
        ending, name, session = JobEnding(), self._channel.name, self._session
        alert = alert_terms(session.store, "send_review", name, _OVERDUE, session.settings.alerts)
        while ending.pause is None and (page := await self._store.awaited_now()):
            asked = await self._ask_after_page(page, ending)
            if await self._store.looked_at(asked, alert):
                logger.error("alert send_review for %s: %s", name, _OVERDUE)
        return ending

    async def _ask_after_page(self, page: list[Awaited], ending: JobEnding) -> list[str]:
        """Returns those that had their turn: all, unless the provider asks for a pause."""
        waiting, asked = iter(page), []

        async def keep_asking() -> None:
            while ending.pause is None and (awaited := next(waiting, None)):
                asked.append(awaited.id)
                try:
                    async with asyncio.timeout(_LONGEST_CALL):
                        await ask_after(self._session, self._channel, awaited)
                except Exception as error:
                    ending.error = fault_of(error, self._settings)
                    if isinstance(error, SendFailed) and error.kind == "throttled":
                        ending.pause = math.ceil((error.retry_after or _THROTTLED_PAUSE) * 1000)

        await asyncio.gather(*(keep_asking() for _ in range(_ASKED_AT_ONCE)))
        return asked

    async def _poll(self, cursor: str | None, keep_cursor: KeepCursor) -> JobEnding:
        last_fault = None
        while True:
            async with asyncio.timeout(_LONGEST_CALL):
                polled = await self._channel.poll(cursor)
            if fault := await self._incoming.take(polled.events):
                last_fault = f"an item was skipped: {fault}"
            has_moved = polled.cursor is not None and polled.cursor != cursor
            if not (has_moved and await keep_cursor(polled.cursor) and polled.more):
                return _ending(self._poll_every, last_fault)
            cursor = polled.cursor

    async def _correct_quota(self, now: int) -> JobEnding:
        zone = self._settings.quota_timezone
        day_ends, today = next_time_of_day(now, zone), instant(now).astimezone(ZoneInfo(zone))
        ours = await self._store.quota_count(day_ends)
        async with asyncio.timeout(_LONGEST_CALL):
            theirs = await self._channel.quota_used(today.date())
        await self._store.correct_quota(day_ends, int(theirs) - ours)
        # At midnight there would be nothing to correct.
        noon = round(datetime.combine(today.date(), time(12), today.tzinfo).timestamp() * 1000)
        return JobEnding((noon if noon > now else next_time_of_day(now, zone, time(12))) - now)
