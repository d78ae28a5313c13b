"""Runs channels' recurring jobs. Many processes may try one; a lease in the store lets one at a time through.

They are not tasks of the channel, which would wait for its limits, close its breaker and keep it awake.
"""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

from reach_fabric.fabric.agent import Agent
from reach_fabric.fabric.delivery.incoming import Incoming
from reach_fabric.fabric.delivery.jobs import Jobs, jobs_of
from reach_fabric.fabric.host.failures import logger
from reach_fabric.fabric.replies.answering import results_of
from reach_fabric.fabric.session import Session
from reach_fabric.fabric.store.upkeep import ChannelStore, Job, JobEnding, jobs_due
from reach_fabric.protocols.address import CHANNEL
from reach_fabric.protocols.channel import Channel, ChannelSettings
from reach_fabric.protocols.errors import ReachError
from reach_fabric.protocols.identity import random_id

LOOK_EVERY, _RENEW_EVERY = 1.0, 10


def channels_among(
    hosted: Iterable[Agent[Any, Any]],
) -> Iterator[tuple[str, type[Channel[Any]], ChannelSettings]]:
    return (agent.arguments[:3] for agent in hosted if agent.address.startswith(CHANNEL))


def needs_upkeep(hosted: Iterable[Agent[Any, Any]]) -> bool:
    """Even with no callback server, and so with nothing to replay."""
    return any(
        set(jobs_of(adapter, settings)) - {"replay"} for _, adapter, settings in channels_among(hosted)
    )


class Upkeep:
    def __init__(self, session: Session, hosted: Iterable[Agent[Any, Any]]) -> None:
        self._session, self._hosted = session, list(hosted)
        self._plans = {name: (adapter, settings) for name, adapter, settings in channels_among(self._hosted)}
        self._names = [(name, job) for name, plan in self._plans.items() for job in jobs_of(*plan)]
        self._built: dict[str, Incoming] = {}
        self._running: dict[tuple[str, Job], asyncio.Task[None]] = {}
        self._errors: dict[tuple[str, Job], str | None] = {}

    @property
    def is_working(self) -> bool:
        return bool(self._running)

    async def _waits(self) -> dict[tuple[str, Job], int]:
        waits = await jobs_due(self._session.store, self._names) if self._names else []
        return {named: wait for named, wait in zip(self._names, waits, strict=True) if wait is not None}

    async def next_due(self) -> int | None:
        """The milliseconds until the next job, if one has work."""
        return min((await self._waits()).values(), default=None)

    async def _start_due(self) -> int | None:
        waits = await self._waits()
        for named, wait in waits.items():
            if wait == 0 and named not in self._running:
                self._running[named] = asyncio.create_task(self._run(*named))
        return min(waits.values(), default=None)

    async def run_due(self) -> None:
        await self._start_due()
        await asyncio.gather(*map(asyncio.shield, self._running.values()))

    async def run_forever(self) -> None:
        while self._names:
            wait = None
            with suppress(ReachError):
                wait = await self._start_due()
            await asyncio.sleep(min(wait / 1000, LOOK_EVERY) if wait else LOOK_EVERY)

    def _incoming(self, name: str) -> Incoming:
        if name not in self._built:
            adapter, settings = self._plans[name]
            self._built[name] = Incoming(self._session, adapter(name, settings), results_of(self._hosted))
        return self._built[name]

    async def _run(self, name: str, job: Job) -> None:
        store, owner, ending = ChannelStore(self._session.store, name), random_id(), None
        try:
            ending = await self._under_lease(name, job, store, owner)
        except Exception as error:
            ending = JobEnding(60_000, f"it could not run: {type(error).__name__}")
        finally:
            store.end(job, owner, ending)
            del self._running[name, job]
        if ending:
            if ending.error and ending.error != self._errors.get((name, job)):
                logger.warning("the %s job of channel %s: %s", job, name, ending.error)
            self._errors[name, job] = ending.error

    async def _under_lease(self, name: str, job: Job, store: ChannelStore, owner: str) -> JobEnding | None:
        if not (turn := await store.take(job, owner)):
            return None
        jobs = Jobs(self._session, self._incoming(name))
        work = asyncio.create_task(jobs.run(job, turn, partial(store.hold, job, owner)))
        try:
            while not (await asyncio.wait([work], timeout=_RENEW_EVERY))[0]:
                if not await store.hold(job, owner):
                    return None
            return work.result()
        finally:
            work.cancel()

    async def aclose(self) -> None:
        """A job that is cut short stays due."""
        running = list(self._running.values())
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)
        await asyncio.gather(*(incoming.channel.aclose() for incoming in self._built.values()))


@asynccontextmanager
async def keep_up(session: Session, hosted: Iterable[Agent[Any, Any]]) -> AsyncIterator[Upkeep]:
    upkeep = Upkeep(session, hosted)
    running = asyncio.create_task(upkeep.run_forever())
    try:
        yield upkeep
    finally:
        running.cancel()
        await upkeep.aclose()
