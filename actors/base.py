"""What the actors share: where they belong, and an event loop that starts with the process."""

import asyncio
import gc
import logging
import os
import sys
import threading
import traceback
from abc import ABC, abstractmethod
from dataclasses import dataclass, field

import uvloop

from reach_fabric.actors.output import LAST_LINE

logger = logging.getLogger("reach_fabric")

_PAUSE_BEFORE_NEXT_LIFE = 3


@dataclass(frozen=True)
class Posting:
    """What an actor needs from the process that deployed it."""

    app: str
    redis_url: str = field(repr=False)
    import_paths: list[str]
    environment: dict[str, str] = field(repr=False)


class LoopActor(ABC):
    """Work starts in the constructor, so that Ray's restart of a dead actor resumes it with no one's help.

    Ray's calls only start, watch and stop it; envelopes travel through Redis. The work has an event loop of
    its own, so that a handler which blocks it does not block those calls.
    """

    def __init__(self, posting: Posting) -> None:
        sys.path.extend(path for path in posting.import_paths if path not in sys.path)
        os.environ.update(posting.environment)
        self.posting = posting
        self._loop = uvloop.new_event_loop()
        self._stopped = asyncio.Event()
        threading.Thread(target=self._run_loop, name="reach-loop", daemon=True).start()
        self._started = asyncio.run_coroutine_threadsafe(self._start_or_retire(), self._loop)

    @abstractmethod
    async def start(self) -> str:
        """Returns the greeting for `ready`."""

    @abstractmethod
    async def finish(self, patience: float) -> None: ...

    def _run_loop(self) -> None:
        try:
            self._loop.run_forever()
        except BaseException:
            traceback.print_exc()
        self.retire("its event loop ended")

    async def _start_or_retire(self) -> tuple[bool, str]:
        try:
            greeting = await self.start()
        except Exception as error:
            failure = "".join(traceback.format_exception(error))
            threading.Timer(_PAUSE_BEFORE_NEXT_LIFE, self.retire, [f"it could not start: {failure}"]).start()
            return False, failure
        # A busy host makes short-lived objects by the million, and what it has loaded never becomes garbage.
        gc.freeze()
        gc.set_threshold(20_000, 20, 20)
        return True, greeting

    def retire(self, why: str) -> None:
        """End this process, for Ray to replace."""
        logger.warning("replacing this actor: %s", why)
        sys.stderr.flush()
        os._exit(1)

    async def ready(self) -> tuple[bool, str]:
        """Whether it started, and its greeting or else why not."""
        return await asyncio.shield(asyncio.wrap_future(self._started))

    async def outlive(self) -> None:
        """Returns after a stop. If the process dies first, Ray fails the call, which tells of the death."""
        await self._stopped.wait()

    async def stop(self, patience: float, mark_output: bool) -> None:
        try:
            if (await self.ready())[0]:
                await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self.finish(patience), self._loop))
        finally:
            self._stopped.set()
            for stream in (sys.stdout, sys.stderr) if mark_output else ():
                print(LAST_LINE, file=stream, flush=True)
