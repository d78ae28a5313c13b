"""Tracked links: making them as a message is sent, and hearing that one was followed."""

import asyncio
import json
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from reach_fabric.fabric.content.aside import aside_if_long
from reach_fabric.fabric.content.prepare import Unfit, prepare
from reach_fabric.fabric.content.tracking import (
    Rerouting,
    sites_of,
    tracking_template,
    tracks_opens,
    with_pixel,
)
from reach_fabric.fabric.content.variants import variant_for
from reach_fabric.fabric.delivery.receipts import record_receipt
from reach_fabric.fabric.delivery.signing import Signer, is_our_key, signed_in
from reach_fabric.fabric.host.failures import logger
from reach_fabric.fabric.replies.links import TRACKING_PATH
from reach_fabric.fabric.session import Session
from reach_fabric.protocols.abilities import Abilities
from reach_fabric.protocols.channel import Receipt
from reach_fabric.protocols.delivery import Delivery
from reach_fabric.protocols.errors import ReachError
from reach_fabric.protocols.templates import Template

_PURPOSE = b"track\0"
_PATIENCE = 2
"""Seconds for which a reader waits for their click to be stored."""


class Visit(NamedTuple):
    delivery: str
    channel: str
    url: str | None = None
    """Where a click leads. None for an open."""


class Tracker:
    def __init__(self, channel: str, abilities: Abilities, accepts: Callable[[Delivery], bool]) -> None:
        self._channel, self._abilities, self._accepts = channel, abilities, accepts

    @cached_property
    def _signer(self) -> Signer:
        return Signer(_PURPOSE)

    async def tracked(self, session: Session, delivery: Delivery, plain: Delivery) -> Delivery:
        """`plain` is the delivery as it is prepared with no tracking, which never costs it a word."""
        templates, public_url = session.settings.templates, session.settings.callbacks.public_url
        template = tracking_template(delivery.message, templates)
        if not (template and public_url):
            return plain
        await self._signer.publish(session)
        return await aside_if_long(
            delivery.message, self._tracked, session, template, public_url, delivery, plain
        )

    def _tracked(
        self, session: Session, template: Template, public_url: str, delivery: Delivery, plain: Delivery
    ) -> Delivery:
        def link_to(url: str | None) -> str:
            body = json.dumps(Visit(delivery.id, self._channel, url), separators=(",", ":"))
            return f"{public_url}{TRACKING_PATH}{self._signer.token(body.encode())}"

        ready = plain
        if "clicks" in template.track and not plain.cut:
            message = variant_for(delivery.message, self._channel, delivery.language)
            message = Rerouting(link_to, sites_of(template)).applied_to(message)
            with suppress(Unfit):
                rerouted = delivery.model_copy(update={"message": message})
                rerouted = prepare(rerouted, self._channel, self._abilities, self._accepts)
                ready = plain if rerouted.cut else rerouted
        if tracks_opens(delivery.message, self._abilities, session.settings.templates, public_url):
            marked = ready.model_copy(update={"message": with_pixel(ready.message, link_to(None))})
            ready = marked if self._accepts(marked) else ready
        return ready


class Visits:
    def __init__(self, session: Session) -> None:
        self._session, self._our_keys = session, set[str]()

    async def read(self, token: str) -> Visit | None:
        """None unless this app made the link. It needs nothing of the message's task."""
        if not (signed := signed_in(token, _PURPOSE)):
            return None
        key, body = signed
        if key not in self._our_keys and not await is_our_key(self._session, key):
            return None
        self._our_keys.add(key)
        return Visit(*json.loads(body))

    async def count(self, visit: Visit) -> None:
        """A reader gets where they are going even if it cannot be counted."""
        receipt = Receipt(visit.delivery, "clicked" if visit.url else "read")
        try:
            async with asyncio.timeout(_PATIENCE):
                await record_receipt(self._session, visit.channel, receipt)
        except (TimeoutError, ReachError) as error:
            logger.warning("an open or a click may not be counted: %s", str(error) or "it took too long")
