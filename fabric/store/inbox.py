"""Notices, made whole and handed on in the order in which they happened."""

import asyncio
from collections.abc import Callable
from typing import Any

import msgspec

from reach_fabric.fabric.store.link import Link
from reach_fabric.fabric.store.records import Claim, Ended, Notice
from reach_fabric.fabric.store.refusals import is_trouble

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
        """The body is read first. If the claim or the end still stands after that, it was the right one."""
        task = notice.envelope
        query = (
            ("claim_stands", task.id, task.run)
            if isinstance(notice, Claim)
            else ("end_stands", task.id, task.seq)
        )
        return self._link.read_before(query, f"body:{task.id}", notice.missing)


def _completed(notice: Claim | Ended, fetched: Any) -> Notice | None:
    """None if the claim is over or the result gone; asking again finds out which."""
    body, verdict = fetched if isinstance(fetched, tuple) else (None, False)
    if body is None or verdict is False or is_trouble(verdict):
        return None
    notice.envelope.body = body.decode()
    if isinstance(notice, Claim):
        notice.state = str(verdict)
    return notice
