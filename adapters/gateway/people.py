"""The routes of the directory."""

import asyncio
import re
import tempfile
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Body, Query, Request, Response
from pydantic import BaseModel

from reach_fabric.adapters.channels.apprise_url import PLACEHOLDER
from reach_fabric.adapters.gateway.answers import JSON, JSON_LINES, Changed, Refusal, json_response
from reach_fabric.adapters.gateway.door import caller_of, gateway_of, needs
from reach_fabric.adapters.gateway.schema import returns, takes
from reach_fabric.adapters.gateway.streams import LineStream
from reach_fabric.fabric.client.reports import LONGEST_HISTORY, DeliveryReport
from reach_fabric.fabric.people.client import People
from reach_fabric.fabric.people.dates import DateOrder
from reach_fabric.fabric.people.importing import ImportReport
from reach_fabric.protocols.errors import Rejected
from reach_fabric.protocols.gateway import Forbidden
from reach_fabric.protocols.people import Change, Person, Profile
from reach_fabric.protocols.wording import clip

router = APIRouter(prefix="/v1/people", tags=["people"], dependencies=[needs("people")])

Fields = Annotated[dict[str, Any], Body()]
Reason = Annotated[str, Query(description="Why, for their history.")]

_URL = re.compile(r"\s*(https?:|file:|[a-z][a-z0-9+.-]*://)", re.IGNORECASE)
_ADDRESS_AS_HOST = re.compile(rf"[^/]*//([^/?#]*@)?[^/?#@]*{re.escape(PLACEHOLDER)}[^/?#@]*([/?#]|$)")


class Consent(BaseModel, extra="forbid"):
    """What is left out means any."""

    channel: str | None = None
    intent: str | None = None


@dataclass(frozen=True)
class Erased:
    messages: int


@dataclass(frozen=True)
class Changes:
    changes: list[Change]


@dataclass(frozen=True)
class Deliveries:
    deliveries: list[DeliveryReport]


def _people(request: Request) -> People:
    return caller_of(request).fabric.people


@router.get("", response_class=Response, responses=returns(Person, media=(JSON_LINES,)))
async def list_people(request: Request, alias: str | None = None) -> Response:
    """Everyone, in no order, or only whoever has an alias such as `email:ed@example.com`."""
    if alias is None:
        return LineStream(_people(request).all())
    found = await _people(request).find(alias)

    async def if_any() -> AsyncIterator[Person]:
        if found:
            yield found

    return LineStream(if_any())


@router.post(
    "",
    dependencies=[needs("operator")],
    responses=returns(ImportReport),
    openapi_extra={
        "requestBody": {"required": True, "content": {"text/csv": {"schema": {"type": "string"}}}}
    },
)
async def import_people(
    request: Request,
    skip_bad: bool = False,
    check_only: bool = False,
    encoding: str = "utf-8-sig",
    date_order: DateOrder | None = None,
) -> Response:
    """Add or update everyone in CSV or JSON Lines. A bad row stops it before anything is written."""
    try:
        "".encode(encoding)
    except (LookupError, ValueError):
        raise Rejected(f"no encoding is called {clip(encoding, 40)!r}") from None
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "body")
        await asyncio.to_thread(path.write_bytes, await request.body())
        try:
            report = await _people(request).import_file(
                path, skip_bad=skip_bad, check_only=check_only, encoding=encoding, date_order=date_order
            )
        except Rejected as error:
            raise Rejected(str(error).replace(str(path), "the body"), error.code) from None
    return json_response(report)


@router.get("/{person_id}", responses=returns(Person))
async def get_person(request: Request, person_id: str) -> Response:
    if not (person := await _people(request).get(person_id)):
        raise Refusal(404, "unknown", f"nobody has the id {person_id!r}")
    return json_response(person)


@router.put("/{person_id}", responses=returns(Person), openapi_extra=takes(Profile, JSON))
async def add_person(request: Request, person_id: str, fields: Fields, reason: Reason = "") -> Response:
    """Make a person, or change the fields given. A null clears a field, or one address."""
    await _check(request, fields)
    return json_response(await _people(request).add(person_id, reason=reason, **fields))


@router.patch("/{person_id}", responses=returns(Person), openapi_extra=takes(Profile, JSON))
async def update_person(request: Request, person_id: str, fields: Fields, reason: Reason = "") -> Response:
    """The same, for a person who must exist."""
    await _check(request, fields)
    return json_response(await _people(request).update(person_id, reason=reason, **fields))


@router.delete("/{person_id}", responses=returns(Erased))
async def erase_person(request: Request, person_id: str) -> Response:
    """Delete all that is stored about them, and cancel their open messages."""
    return json_response(Erased(await _people(request).erase(person_id)))


@router.get("/{person_id}/export", dependencies=[needs("operator")])
async def export_person(request: Request, person_id: str) -> Response:
    """All that is stored about them, whoever sent it."""
    return json_response(await _people(request).export(person_id))


@router.get("/{person_id}/deliveries", dependencies=[needs("operator")], responses=returns(Deliveries))
async def list_deliveries(
    request: Request, person_id: str, limit: Annotated[int, Query(ge=1, le=LONGEST_HISTORY)] = 20
) -> Response:
    """What became of their latest messages, whoever sent them."""
    return json_response(Deliveries(await caller_of(request).fabric.deliveries(person_id, limit)))


@router.get("/{person_id}/history", responses=returns(Changes))
async def list_changes(request: Request, person_id: str) -> Response:
    """The latest changes to their record, oldest first."""
    return json_response(Changes(await _people(request).history(person_id)))


@router.post("/{person_id}/unsubscribe", responses=returns(Changed))
async def unsubscribe(request: Request, person_id: str, of: Consent, reason: Reason = "") -> Response:
    """Send them nothing more on a channel, of an intent, or at all."""
    return json_response(
        Changed(await _people(request).unsubscribe(person_id, of.channel, of.intent, reason=reason))
    )


@router.post("/{person_id}/resubscribe", responses=returns(Changed))
async def resubscribe(request: Request, person_id: str, of: Consent, reason: Reason = "") -> Response:
    """Undo the unsubscribe that had the same body."""
    return json_response(
        Changed(await _people(request).resubscribe(person_id, of.channel, of.intent, reason=reason))
    )


async def _check(request: Request, fields: dict[str, Any]) -> None:
    if "reason" in fields:
        raise Rejected("`reason` goes in the query")
    addresses = fields.get("addresses")
    for channel, address in addresses.items() if isinstance(addresses, dict) else ():
        if isinstance(address, str):
            await check_address(request, channel, address)


async def check_address(request: Request, channel: str, address: str) -> None:
    """An app's own channel may take a URL for an address, and Apprise may make one of it."""
    gateway = gateway_of(request)
    if _URL.match(address):
        await gateway.urls.check(address.strip())
    if caller_of(request).is_operator:
        return
    key = gateway.fabric.people._reader.known(channel)
    for name, entry in gateway.config.channels.items():
        is_meant = key in (name, gateway.session.settings.address_kinds.get(name))
        if is_meant and _ADDRESS_AS_HOST.match(str(entry.settings.get("url", ""))):
            raise Forbidden(f"an address on {name} names the host to call, so only an operator may set one")
