"""Plain functions, which run in threads."""

import asyncio
import contextvars
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_IDLE_LIFETIME = 60


class Threads:
    """As many as are needed at once, which the slots bound. Unlike an executor's, none blocks an exit."""

    def __init__(self) -> None:
        self._idle: list[queue.SimpleQueue[Callable[[], None]]] = []

    async def run(self, function: Callable[[], Any], *, outwait: bool) -> Any:
        """A thread cannot be cancelled. With `outwait`, a cancellation takes effect only when it returns."""
        loop, context = asyncio.get_running_loop(), contextvars.copy_context()
        ending: list[tuple[Any, BaseException | None]] = []
        woken = loop.create_future()

        def wake(outcome: tuple[Any, BaseException | None]) -> None:
            ending.append(outcome)
            if not woken.done():
                woken.set_result(None)

        def job() -> None:
            try:
                outcome: tuple[Any, BaseException | None] = context.run(function), None
            except BaseException as error:
                outcome = None, error
            # The loop is closed if its host has stopped meanwhile.
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(wake, outcome)

        self._start(job)
        try:
            await woken
        except asyncio.CancelledError:
            if outwait and not ending:
                woken = loop.create_future()
                await woken
            raise
        value, error = ending[0]
        if error is not None:
            raise error
        return value

    def _start(self, job: Callable[[], None]) -> None:
        try:
            self._idle.pop().put(job)
        except IndexError:
            threading.Thread(target=self._work, args=(job,), name="reach-handler", daemon=True).start()

    def _work(self, job: Callable[[], None]) -> None:
        jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        while True:
            job()
            self._idle.append(jobs)
            try:
                job = jobs.get(timeout=_IDLE_LIFETIME)
            except queue.Empty:
                # If it is no longer listed, a job is on its way.
                with suppress(ValueError):
                    return self._idle.remove(jobs)
                job = jobs.get()
