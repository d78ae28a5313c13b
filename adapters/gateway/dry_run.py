"""Who would get what, with nothing sent or counted."""

import heapq
from dataclasses import dataclass
from typing import Any

from fastapi import APIRouter, Request, Response
from msgspec.structs import replace
from pydantic_core import from_json

from reach_fabric.adapters.gateway.answers import JSON, json_response
from reach_fabric.adapters.gateway.caller import ScopedFabric
from reach_fabric.adapters.gateway.door import caller_of, gateway_of
from reach_fabric.adapters.gateway.schema import returns, takes
from reach_fabric.adapters.gateway.submitting import parse
from reach_fabric.fabric.client.fabric import Fabric
from reach_fabric.fabric.client.submission import Submission, request_for
from reach_fabric.fabric.content.origin import for_person
from reach_fabric.fabric.content.prepare import Unfit, prepare
from reach_fabric.fabric.routing.explain import Explanation, explain
from reach_fabric.protocols.address import AUDIENCE, CHANNEL, PERSON, reply_address
from reach_fabric.protocols.content import parse_message
from reach_fabric.protocols.delivery import Delivery
from reach_fabric.protocols.envelope import Envelope
from reach_fabric.protocols.errors import Rejected
from reach_fabric.protocols.people import Person

router = APIRouter(tags=["tasks"])

SAMPLED = 20


@dataclass(frozen=True)
class Recipient:
    to: str
    payload: Any
    """As they would get it. A message is fitted to its channel, and is null if it would not go now."""
    route: Explanation | None = None
    """For a person, what the router would do now."""


@dataclass(frozen=True)
class DryRun:
    count: int
    recipients: list[Recipient]
    """Of an audience, only some."""


@router.post("/v1/dry-run", responses=returns(DryRun), openapi_extra=takes(Submission, JSON))
async def dry_run(request: Request) -> Response:
    """Check a submission, and say who would get what. No gate is asked."""
    caller, given = caller_of(request), parse(await request.body())
    fabric = caller.fabric
    envelope = request_for(fabric, given, {}).envelope
    if envelope.to.startswith((PERSON, AUDIENCE)):
        # A route shows their channels and their consent.
        caller.require("people")
    verdict = await fabric._session.store.link.call(("recipients", replace(envelope, body=None)))
    addresses = await fabric._session.store.check(fabric.without_hints(verdict))
    count = len(addresses)
    if envelope.to.startswith(AUDIENCE):
        count, addresses = await _members(fabric, envelope.to)
    return json_response(DryRun(count, [await _recipient(request, to, given, envelope) for to in addresses]))


async def _members(fabric: ScopedFabric, audience: str) -> tuple[int, list[str]]:
    """How many there are, and the addresses of some."""
    from reach_fabric.fabric.audiences import expression, selection

    store, chosen = fabric._session.store, set[str]()
    async for ids in selection.select(
        store, expression.parse(audience.removeprefix(AUDIENCE)), await store.now()
    ):
        chosen.update(ids)
    return len(chosen), [PERSON + person_id for person_id in heapq.nsmallest(SAMPLED, chosen)]


async def _recipient(request: Request, to: str, given: Submission, envelope: Envelope) -> Recipient:
    fabric, payload = gateway_of(request).fabric, from_json(envelope.body or "null")
    if to.startswith(CHANNEL):
        return Recipient(to, _fitted(fabric, payload, to.removeprefix(CHANNEL), None))
    if not to.startswith(PERSON):
        return Recipient(to, payload)
    person = await fabric.people._require(to.removeprefix(PERSON))
    address = reply_address(person.id, envelope.via) if envelope.via else to
    route = await explain(fabric, address, given.payload, envelope.priority or "normal")
    is_sent = route.outcome == "send" and route.channel
    return Recipient(to, _fitted(fabric, payload, route.channel or "", person) if is_sent else None, route)


def _fitted(fabric: Fabric, payload: Any, channel: str, person: Person | None) -> Any:
    message = for_person(parse_message(payload), person.id if person else None)
    delivery = Delivery(id="0" * 32, message=message, language=person.language if person else None)
    try:
        fitted = prepare(delivery, channel, fabric._session.settings.channels[channel].abilities).message
    except Unfit as error:
        raise Rejected(f"it does not fit {channel}: {error}") from None
    return fitted.model_dump(mode="json", exclude_defaults=True)
