"""A payload as it is typed."""

from collections.abc import Callable
from typing import Any

import pydantic_core

from reach_fabric.fabric.client.fabric import Fabric
from reach_fabric.protocols.address import AUDIENCE, is_for_people
from reach_fabric.protocols.errors import Rejected


def read_payload(given: str | None, as_text: bool, takes_text: bool) -> Any:
    """JSON if it reads as JSON, except that `42` or `true` stays text for an address that takes text."""
    if as_text or given is None:
        return given
    try:
        value = pydantic_core.from_json(given, allow_inf_nan=False)
    except (ValueError, TypeError) as error:
        if given.lstrip().startswith(("{", "[")) and not takes_text:
            raise Rejected(
                f"the payload is not valid JSON: {error}. Pass --text to send it as text."
            ) from None
        return given
    return given if takes_text and not isinstance(value, str) else value


def read_message(given: str | None, as_text: bool) -> Any:
    """What is typed for people is text, unless it starts as a JSON object does."""
    return read_payload(given, as_text, takes_text=not (given or "").lstrip().startswith("{"))


async def reader_for(fabric: Fabric, address: str, as_text: bool) -> Callable[[str | None], Any]:
    if is_for_people(address) or address.startswith(AUDIENCE):
        return lambda given: read_message(given, as_text)
    takes_text = any(tool.takes_text for tool in (await fabric.tools()).only(address).values())
    return lambda given: read_payload(given, as_text, takes_text)
