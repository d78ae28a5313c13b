"""A host's part in keeping trees whole: it stores its own sketches, and exports those of dead hosts."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

from msgspec.structs import replace
from opentelemetry.sdk.trace.sampling import Decision, Sampler

from reach_fabric.fabric.store.link import Link
from reach_fabric.fabric.store.records import Claim
from reach_fabric.fabric.store.spans import LostSpan, Sketch, SpanStore
from reach_fabric.fabric.telemetry.naming import describe_run
from reach_fabric.fabric.telemetry.parents import Parents
from reach_fabric.fabric.telemetry.provider import resource_of
from reach_fabric.protocols.identity import is_sampled, span_id_of, trace_id_of

_LOOK_EVERY = 1.0


class Salvage:
    def __init__(self, link: Link, parents: Parents, sampler: Sampler) -> None:
        self._store, self._parents, self._sampler = SpanStore(link), parents, sampler
        self._loop, self._thread = asyncio.get_running_loop(), threading.get_ident()
        self._resource_of = cache(resource_of)
        self.look_now = asyncio.Event()
        parents.keep = partial(self._in_loop, self._store.keep)
        parents.forget = partial(self._in_loop, self._store.forget)

    def _in_loop(self, send: Callable[[Any], None], argument: Any) -> None:
        """At once if it can be, so that a sketch is stored no later than the subtask which names it."""
        if threading.get_ident() == self._thread:
            return send(argument)
        # The loop is closed if its host has stopped meanwhile.
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(send, argument)
        return None

    async def run(self) -> None:
        while True:
            # Waiting comes first, since a new host may be about to die of what killed the last.
            with suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_EVERY):
                    await self.look_now.wait()
            self.look_now.clear()
            while taken := await self._store.take_lost():
                for lost in taken:
                    self._export(lost)
                await asyncio.to_thread(self._parents.force_flush)
                self._store.forget([lost.name for lost in taken])

    def _export(self, lost: LostSpan) -> None:
        if sketch := self._sketch_of(lost.run, lost.service) if lost.run else lost.sketch:
            ended = replace(sketch, end=lost.noticed_at) if lost.crashed else sketch
            self._parents.stand_in(ended, self._resource_of(sketch.service), lost.crashed)

    def _sketch_of(self, run: Claim, service: str) -> Sketch | None:
        envelope, past = run.envelope, run.past
        parent = None if past.linked else envelope.trace
        trace_id = trace_id_of(parent, envelope.conversation or envelope.id)
        name, attributes = describe_run(envelope, past)
        del attributes["reach.queued_ms"]
        sampled = is_sampled(parent) if parent else past.sampled
        if sampled is None:
            decision = self._sampler.should_sample(None, int(trace_id, 16), name).decision
            sampled = decision is Decision.RECORD_AND_SAMPLE
        if not sampled:
            return None
        span_id, parent_id = span_id_of(envelope.id, envelope.run), parent and parent[36:52]
        return Sketch(service, name, trace_id, span_id, envelope.at, envelope.at, parent_id, attributes)
