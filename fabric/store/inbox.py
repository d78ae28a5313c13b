"""Notices, made whole and handed on in the order in which they happened."""

import asyncio
from collections.abc import Callable
from typing import Any

import msgspec

from reach_fabric.fabric.store.link import Link
from reach_fabric.fabric.store.records import Claim, Ended, Notice

_decode = msgspec.msgpack.Decoder(list[Notice]).decode


class Inbox:
    def __init__(self, link: Link, deliver: Callable[[Notice], None]) -> None:
        self._link, self._deliver = link, deliver

    async def receive(self, packed: bytes) -> None:
        notices: list[Any] = _decode(packed)
        fetches = {
            place: self._fetch(notice)
            for place, notice in enumerate(notices)
            if getattr(notice, "missing", 0)
        }
        for place, notice in enumerate(notices):
            if fetches and place in fetches:
                notice = _completed(notice, await fetches.pop(place))
            if notice is not None:
                self._deliver(notice)

    def _fetch(self, notice: Claim | Ended) -> asyncio.Future[Any]:
        envelope = notice.envelope
        query = (
            ("claimed", envelope.id, envelope.run) if isinstance(notice, Claim) else ("result", envelope.id)
        )
        return self._link.call(query, notice.missing)


def _completed(notice: Claim | Ended, fetched: Any) -> Notice | None:
    """None if the claim is over or the result gone; asking again finds out which."""
    if isinstance(notice, Claim):
        return msgspec.convert(fetched, Claim) if isinstance(fetched, list) else None
    notice.envelope.body = fetched
    return notice if isinstance(fetched, str) else None
