"""A handler's progress and data, sent in batches and in order."""

import asyncio
import threading
from typing import Any

from reach_fabric.fabric.host.failures import logger
from reach_fabric.fabric.store.batches import BATCH_BYTES
from reach_fabric.fabric.store.store import Store
from reach_fabric.protocols.envelope import Envelope

_EVENTS_AT_ONCE = 256


class Reporter:
    """`add` may be called from a handler's thread."""

    def __init__(self, store: Store, loop: asyncio.AbstractEventLoop, task: Envelope) -> None:
        self._store, self._loop, self._task = store, loop, task
        self._pending: list[Envelope] = []
        self._lock = threading.Lock()
        self._is_sending = False
        self._has_warned = False

    def add(self, envelope: Envelope) -> None:
        with self._lock:
            self._pending.append(envelope)
            if self._is_sending:
                return
            self._is_sending = True
        self._loop.call_soon_threadsafe(self._send_next)

    def flush(self) -> None:
        """Queue everything now, ahead of the commit."""
        while self._send_batch():
            pass

    def _send_next(self, verdict: Any = 0) -> None:
        """One batch is on its way at a time, so a fast stream travels in few."""
        if isinstance(verdict, dict) and verdict["refused"] == "full" and not self._has_warned:
            self._has_warned = True
            logger.warning("Redis is nearly full, so events of task %s are dropped", self._task.id)
        self._send_batch()

    def _send_batch(self) -> bool:
        with self._lock:
            count = size = 0
            for envelope in self._pending[:_EVENTS_AT_ONCE]:
                count, size = count + 1, size + len(envelope.body or "") + len(envelope.text or "")
                if size > BATCH_BYTES:
                    break
            batch = self._pending[:count]
            del self._pending[:count]
            self._is_sending = bool(batch)
        if batch:
            self._store.report(self._task.id, self._task.run, batch, self._send_next)
        return bool(batch)
