"""Sketches of a host's unexported spans, stored so that another host can export them if it dies."""

from typing import Any

import msgspec
from msgspec import Struct

from reach_fabric.fabric.store.link import Link
from reach_fabric.fabric.store.records import Claim
from reach_fabric.fabric.store.refusals import is_trouble


class Sketch(Struct, omit_defaults=True):
    """Enough of a span to stand in for it. Ids are hexadecimal, and times are milliseconds."""

    service: str
    name: str
    trace_id: str
    span_id: str
    start: float
    end: float
    """When it was last known to be open."""
    parent_id: str | None = None
    attributes: dict[str, Any] = {}


class LostSpan(Struct):
    """A sketch, or else the claim of a run that had none, with its time in `at`."""

    name: str
    noticed_at: int
    sketch: Sketch | None = None
    run: Claim | None = None
    service: str = ""
    crashed: bool = False
    """It is a run that had not committed."""


class SpanStore:
    def __init__(self, link: Link) -> None:
        self._link = link

    def keep(self, sketches: dict[str, Sketch]) -> None:
        self._link.send(("keep_spans", sketches))

    def forget(self, names: list[str]) -> None:
        self._link.send(("forget_spans", names))

    async def take_lost(self) -> list[LostSpan]:
        verdict = await self._link.call(("take_lost_spans",))
        return [] if is_trouble(verdict) else msgspec.convert(verdict, list[LostSpan])
