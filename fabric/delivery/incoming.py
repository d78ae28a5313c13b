"""What comes back on a channel, by callback or by polling: receipts, and what people send."""

import asyncio
import json
import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from reach_fabric.fabric.delivery.receipts import record_receipt
from reach_fabric.fabric.host.failures import logger
from reach_fabric.fabric.replies.answering import Results
from reach_fabric.fabric.replies.intake import Intake
from reach_fabric.fabric.replies.links import without_links
from reach_fabric.fabric.session import Session
from reach_fabric.fabric.store.upkeep import ChannelStore
from reach_fabric.protocols.channel import (
    Channel,
    ChannelSettings,
    Event,
    Receipt,
    SendFailed,
    excerpt,
    redact,
)
from reach_fabric.protocols.errors import ReachError, Unconfirmed
from reach_fabric.protocols.identity import derived_id
from reach_fabric.protocols.inbound import Callback, Unreadable

_RECEIPTS_AT_ONCE = 200

# Providers also send credentials that are in no setting, such as a URL that posts to the chat.
_TELLING = "auth|cookie|key|password|response_url|secret|sign|token|webhook(?!-id)"
_CREDENTIAL_NAME = re.compile(_TELLING, re.IGNORECASE)
_JSON_FIELD = re.compile(r'("(?P<name>[\w-]{1,64})"\s{0,8}:\s{0,8}")(?:[^"\\]|\\.)*+')


def fault_of(error: Exception, settings: ChannelSettings) -> str:
    """With no traceback, which could quote a secret."""
    speaks_for_itself = isinstance(error, SendFailed | ValueError | ReachError) and str(error)
    text = str(error) if speaks_for_itself else f"{type(error).__name__}: {error}".removesuffix(": ")
    return excerpt(without_links(text), settings)


class Incoming:
    def __init__(self, session: Session, channel: Channel[Any], results: Results) -> None:
        self._session, self.channel, self._intake = session, channel, Intake(session, results)
        self.store = ChannelStore(session.store, channel.name)

    async def take(self, events: Sequence[Event]) -> str | None:
        """Store all that can be. Returns why one could not. It is safe to repeat."""
        receipts, faults = [event for event in events if isinstance(event, Receipt)], []
        for first in range(0, len(receipts), _RECEIPTS_AT_ONCE):
            faults += await asyncio.gather(*map(self._take, receipts[first : first + _RECEIPTS_AT_ONCE]))
        # What people write keeps its order.
        faults += [await self._take(event) for event in events if not isinstance(event, Receipt)]
        return next(filter(None, faults), None)

    async def _take(self, event: Event) -> str | None:
        name, settings = self.channel.name, self.channel.settings
        try:
            if isinstance(event, Unreadable):
                raise ValueError(event.reason)
            if isinstance(event, Receipt):
                await record_receipt(self._session, name, event, settings)
            else:
                await self._intake.take(name, event)
        except Unconfirmed:
            raise
        except Exception as error:
            return fault_of(error, settings)
        return None

    async def _read(self, callback: Callback) -> str | None:
        try:
            events = list(await self.channel.parse(callback))
        except Exception as error:
            return fault_of(error, self.channel.settings)
        return await self.take(events)

    async def take_callback(self, callback: Callback) -> None:
        """One that is verified. If any of it cannot be read, it is kept for replay."""
        if fault := await self._read(callback):
            logger.warning(
                "channel %s could not read a callback, which is kept for `reach channels replay`: %s",
                self.channel.name,
                fault,
            )
            digest = derived_id(callback.method, content=callback.body)
            await self.store.keep_unread(digest, _without_credentials(callback, self.channel.settings))

    async def replay(self) -> str | None:
        """Read the kept callbacks again. Returns why the last of those that stay could not be."""
        last_fault = None
        for digest, kept in await self.store.unread():
            headers, body, url, method = json.loads(kept)
            if fault := await self._read(
                Callback(headers, body.encode(errors="surrogateescape"), url, method)
            ):
                last_fault = fault
            else:
                await self.store.drop_unread(digest)
        return last_fault


def _without_credentials(callback: Callback, settings: ChannelSettings) -> str:
    def of_field(found: re.Match[str]) -> str:
        return f"{found[1]}***" if _CREDENTIAL_NAME.search(found["name"]) else found[0]

    def of_text(text: str) -> str:
        return without_links(redact(_JSON_FIELD.sub(of_field, text), settings))

    def of_value(name: str, value: str) -> str:
        return "***" if _CREDENTIAL_NAME.search(name) else of_text(value)

    def of_form(text: str) -> str:
        pairs = parse_qsl(text, keep_blank_values=True, errors="surrogateescape")
        return urlencode(
            [(of_text(name), of_value(name, value)) for name, value in pairs], errors="surrogateescape"
        )

    headers = {name: of_value(name, value) for name, value in callback.headers.items()}
    body, url = callback.body.decode(errors="surrogateescape"), urlsplit(callback.url)
    is_form = "x-www-form-urlencoded" in headers.get("content-type", "") and body.lstrip()[:1] not in "{[<"
    query = of_form(url.query)
    return json.dumps(
        [
            headers,
            of_form(body) if is_form else of_text(body),
            url._replace(query=query).geturl(),
            callback.method,
        ]
    )
