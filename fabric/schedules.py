"""Recurring dispatches. Many processes may fire a schedule; the store lets each time through once."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec
from cronsim import CronSim, CronSimError

from reach_fabric.fabric.agent import Agent
from reach_fabric.fabric.client.sender import make_request, target_of
from reach_fabric.fabric.store.settings import Settings
from reach_fabric.fabric.store.store import Store
from reach_fabric.protocols.envelope import Envelope
from reach_fabric.protocols.errors import ConfigError, Rejected
from reach_fabric.protocols.identity import derived_id

logger = logging.getLogger("reach_fabric")

LOOK_EVERY = 1.0


@dataclass(frozen=True)
class Schedule:
    name: str
    cron: str
    timezone: str
    envelope: Envelope

    def __post_init__(self) -> None:
        try:
            self.next_after(0)
        except CronSimError as error:
            raise ConfigError(
                f"schedule {self.name}: {self.cron!r} is not a cron expression ({error})"
            ) from None
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ConfigError(f"schedule {self.name}: {self.timezone!r} is not an IANA time zone") from None
        except StopIteration:
            raise ConfigError(f"schedule {self.name}: {self.cron!r} never comes") from None

    def _local(self, milliseconds: int) -> datetime:
        return datetime.fromtimestamp(milliseconds // 1000, ZoneInfo(self.timezone))

    def next_after(self, milliseconds: int) -> int:
        return round(next(CronSim(self.cron, self._local(milliseconds))).timestamp() * 1000)

    def latest_by(self, milliseconds: int) -> int:
        start = self._local(milliseconds + 1000)
        return round(next(CronSim(self.cron, start, reverse=True)).timestamp() * 1000)


@dataclass(frozen=True)
class Recurrence:
    """A schedule as it was declared, which can be checked only once the config is read."""

    address: Agent[Any, Any] | str
    payload: object
    cron: str
    timezone: str
    name: str | None
    options: Mapping[str, Any]

    def checked(self, agents: Mapping[str, Agent[Any, Any]], settings: Settings) -> Schedule:
        limits = settings.limits
        label = self.name or f"{self.cron!r} for {getattr(self.address, 'address', self.address)}"
        try:
            agent = agents.get(self.address) if isinstance(self.address, str) else None
            request = make_request(
                target_of(agent or self.address, limits), self.payload, self.options, limits
            )
            request.fill_template(settings.templates, limits)
            terms = request.envelope.terms
            if request.idempotency_key or (terms and (terms.due or terms.deadline)):
                raise Rejected("an idempotency key or a fixed date cannot apply to every time")
        except Rejected as error:
            raise ConfigError(f"schedule {label}: {error}") from None
        envelope = request.envelope
        content = derived_id(envelope.key, self.timezone, content=request.canonical())[:8]
        return Schedule(self.name or f"{label} {content}", self.cron, self.timezone, envelope)


class Scheduler:
    """Of the times missed while nothing ran, the latest is fired."""

    def __init__(self, store: Store, schedules: Sequence[Schedule]) -> None:
        self._store, self._schedules = store, schedules
        self._next: dict[str, int] = {}

    async def fire_due(self) -> int | None:
        """Returns the milliseconds until the next time, if there is a schedule."""
        now = await self._store.now()
        for schedule in self._schedules:
            if schedule.name not in self._next:
                self._next[schedule.name] = schedule.next_after(
                    await self._store.fire(schedule.name, now, None)
                )
            if self._next[schedule.name] <= now:
                due = max(schedule.latest_by(now), self._next[schedule.name])
                envelope = msgspec.structs.replace(schedule.envelope, id=derived_id(schedule.name, due))
                try:
                    await self._store.fire(schedule.name, due, envelope)
                except Rejected as error:
                    logger.warning("schedule %s could not fire and will try again: %s", schedule.name, error)
                else:
                    self._next[schedule.name] = schedule.next_after(due)
        waits = [due - now for due in self._next.values() if due > now]
        return min(waits, default=None)

    async def fire_forever(self) -> None:
        while self._schedules:
            wait = await self.fire_due()
            await asyncio.sleep(LOOK_EVERY if wait is None else min(wait / 1000, LOOK_EVERY))
