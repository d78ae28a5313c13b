"""All that is stored about a person, in a form that can be handed to them."""

from contextlib import suppress
from typing import Any

import msgspec

from reach_fabric.fabric.store.people import Directory, Record
from reach_fabric.protocols.events import instant
from reach_fabric.protocols.people import Change, Person


async def history_of(directory: Directory, person_id: str) -> list[Change]:
    entries = await directory.history(person_id)
    return [Change(instant(at), kind, subject, reason) for at, kind, subject, reason in entries]


async def export_of(directory: Directory, person: Person, record: Record) -> dict[str, Any]:
    mail = sorted(await directory.mail(person.id), key=lambda task: task["created"])
    found = {
        **_parsed(await directory.holdings(person.id)),
        "person": person,
        "dead_addresses": [
            {"channel": channel, "address": address, "reason": reason}
            for channel, address, reason in record.suppressed
        ],
        "history": await history_of(directory, person.id),
        "messages": [
            {
                **task,
                "created": instant(task["created"]),
                "body": msgspec.json.decode(task.get("body", "null")),
            }
            for task in mail
        ],
    }
    if refused := await directory.refused_entries(person.id):
        found["refused_entries"] = refused
    return msgspec.json.decode(msgspec.json.encode(found), type=dict[str, Any])


def _parsed(value: Any) -> Any:
    """The store keeps bodies as JSON text."""
    if isinstance(value, dict):
        return {key: _parsed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_parsed(item) for item in value]
    if isinstance(value, str) and value.startswith('{"'):
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(value)
    return value
