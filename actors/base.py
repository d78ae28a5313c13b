"""What the actors share: their release's surroundings, and an event loop that starts with the process."""

import asyncio
import gc
import logging
import os
import sys
import threading
import traceback
from abc import ABC, abstractmethod
from collections.abc import Coroutine
from dataclasses import dataclass
from typing import Any, TypeVar

import ray
import uvloop

from reach_fabric.actors.output import LAST_LINE
from reach_fabric.actors.release import Release
from reach_fabric.fabric.host.logs import log_with_ids
from reach_fabric.fabric.session import Session
from reach_fabric.fabric.telemetry.tracing import Tracing
from reach_fabric.protocols.errors import ReachError
from reach_fabric.protocols.identity import random_id

logger = logging.getLogger("reach_fabric")

T = TypeVar("T")

PAUSE_BEFORE_NEXT_LIFE = 3


@dataclass(frozen=True)
class Greeting:
    life: str
    node: str
    failure: str | None
    """Why it could not start."""


def _describe(error: Exception) -> str:
    return str(error) if isinstance(error, ReachError) else "".join(traceback.format_exception(error))


class LoopActor(ABC):
    """Work starts in the constructor, so that Ray's restart of a dead actor resumes it with no one's help.

    Ray's calls only start, watch and stop it; envelopes travel through Redis. The work has an event loop of
    its own, so that a handler which blocks it does not block those calls.
    """

    def __init__(self, release: Release) -> None:
        self.release, self.roster, self.life = release, release.roster(), random_id()
        self.node: str = ray.get_runtime_context().get_node_id()
        self.roster.surroundings.enter()
        log_with_ids()
        self._loop = uvloop.new_event_loop()
        self._stopped, self._changing, self._is_finishing = asyncio.Event(), asyncio.Lock(), False
        threading.Thread(target=self._run_loop, name="reach-loop", daemon=True).start()
        self._started = asyncio.run_coroutine_threadsafe(self._start_or_retire(), self._loop)

    async def start(self) -> None:  # noqa: B027
        """What needs doing once in each life."""

    @abstractmethod
    async def follow_release(self, is_active: bool) -> None:
        """Called after `start`, and whenever the release has changed. It may work only once `is_active`."""

    @abstractmethod
    async def finish(self, patience: float | None) -> None: ...

    def _run_loop(self) -> None:
        try:
            self._loop.run_forever()
        except BaseException:
            traceback.print_exc()
        self.retire("its event loop ended")

    async def _start_or_retire(self) -> str | None:
        try:
            await self.start()
            await self._follow()
        except Exception as error:
            failure = _describe(error)
            threading.Timer(PAUSE_BEFORE_NEXT_LIFE, self.retire, [f"it could not start: {failure}"]).start()
            return failure
        # A busy host makes short-lived objects by the million, and what it has loaded never becomes garbage.
        gc.freeze()
        gc.set_threshold(20_000, 20, 20)
        return None

    async def _follow(self) -> None:
        async with self._changing:
            if not self._is_finishing:
                await self.follow_release((await asyncio.to_thread(self.release.roster)).is_active)

    async def _finish(self, patience: float | None) -> None:
        async with self._changing:
            self._is_finishing = True
        await self.finish(patience)

    async def on_own_loop(self, work: Coroutine[Any, Any, T]) -> T:
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))

    async def open_session(self, tracing: Tracing) -> Session:
        session = Session(self.roster.redis_url, self.release.app, tracing, patient=True)
        await session.open()
        return session

    def retire(self, why: str) -> None:
        """End this process, for Ray to replace."""
        logger.warning("replacing this actor: %s", why)
        sys.stderr.flush()
        os._exit(1)

    async def ready(self) -> Greeting:
        return Greeting(self.life, self.node, await asyncio.shield(asyncio.wrap_future(self._started)))

    async def refresh(self) -> str | None:
        """Take up what has changed in the release. Returns why that failed, if it did."""
        try:
            if not (failure := (await self.ready()).failure):
                await self.on_own_loop(self._follow())
        except Exception as error:
            return _describe(error)
        return failure

    async def outlive(self) -> None:
        """Returns after a stop. If the process dies first, Ray fails the call, which tells of the death."""
        await self._stopped.wait()

    async def stop(self, patience: float | None, mark_output: bool) -> None:
        """With no `patience`, working handlers take as long as they need."""
        try:
            if not (await self.ready()).failure:
                await self.on_own_loop(self._finish(patience))
        finally:
            self._stopped.set()
            for stream in (sys.stdout, sys.stderr) if mark_output else ():
                print(LAST_LINE, file=stream, flush=True)


class SessionActor(LoopActor):
    """One that hosts no address, and does chores for as long as its release is active."""

    _session: Session | None = None

    @abstractmethod
    async def begin(self, session: Session) -> None: ...

    async def follow_release(self, is_active: bool) -> None:
        if is_active and not self._session:
            self._session = await self.open_session(Tracing(read_environment=False))
            await self.begin(self._session)

    async def finish(self, patience: float | None) -> None:
        if self._session:
            await self._session.close()
