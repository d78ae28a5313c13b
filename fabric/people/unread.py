"""The callbacks that could not be read and that name a person. Nothing else tells whom one is about."""

import re
from collections.abc import Iterable
from urllib.parse import unquote

from reach_fabric.fabric.session import Session
from reach_fabric.fabric.store.upkeep import ChannelStore
from reach_fabric.protocols.people import Person

_NATIONAL_DIGITS = 8
"""Providers write a number with or without its country's code."""
_ESCAPE = re.compile(r"\\{1,4}(?:u([0-9a-fA-F]{4})|/)")


def _as_written(kept: str) -> str:
    """Without the escapes of forms, and of JSON within JSON."""
    return unquote(_ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else "/", kept)).casefold()


def _is_in(address: str, text: str) -> bool:
    if re.fullmatch(r"\+[0-9]+", address):
        return address[1:][-_NATIONAL_DIGITS:] in text
    address = address.casefold()
    return address in text and bool(re.search(rf"(?:(?<!\w)|\\[nrt]){re.escape(address)}(?!\w)", text))


async def unread_about(session: Session, people: Iterable[Person]) -> list[tuple[str, str]]:
    """The channel and the digest of each."""
    found, people = [], list(people)
    for channel in session.settings.channels:
        for digest, kept in await ChannelStore(session.store, channel).unread():
            text = _as_written(kept)
            addresses = (person.addresses.get(channel) for person in people)
            if any(_is_in(address, text) for address in filter(None, addresses)):
                found.append((channel, digest))
    return found


async def drop_unread_about(session: Session, people: Iterable[Person]) -> None:
    for channel, digest in await unread_about(session, people):
        await ChannelStore(session.store, channel).drop_unread(digest)
