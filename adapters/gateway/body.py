"""A request's body, held to the limits before anything parses it."""

import asyncio
import re
from collections.abc import Callable

from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive

from reach_fabric.adapters.gateway.answers import Refusal
from reach_fabric.protocols.codec import nests_deeper
from reach_fabric.protocols.limits import Limits

_WRAPPING = 10
"""The levels that a door's own protocol may put around a payload."""
_GLANCE = 64 * 1024
# Whatever its Content-Type says, since not every parser behind here looks at that.
_LOOKS_LIKE_JSON = re.compile(rb"(\xef\xbb\xbf)?\s*[\[{]")


async def read_body(
    receive: Receive, declared: bytes | None, most: int, hold: Callable[[int], None] | None = None
) -> bytes:
    """`hold` is told the size of each part, and may refuse it."""
    if declared and int(declared) > most:
        raise _too_large(most)
    chunks, size = [], 0
    while True:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        chunks.append(message["body"])
        size += len(chunks[-1])
        if size > most:
            raise _too_large(most)
        if hold:
            hold(len(chunks[-1]))
        if not message["more_body"]:
            return b"".join(chunks)


async def check_depth(body: bytes, limits: Limits) -> None:
    if len(body) <= _GLANCE:
        return require_shallow(body, limits)
    require_shallow(body[:_GLANCE], limits)
    return await asyncio.to_thread(require_shallow, body, limits)


def require_shallow(json: bytes, limits: Limits) -> None:
    if _LOOKS_LIKE_JSON.match(json) and nests_deeper(json, limits.nesting + _WRAPPING):
        raise Refusal(
            400, "too_deep", f"the body nests more than {limits.nesting} levels deep (limits.nesting)"
        )


def replaying(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body, "more_body": False}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay


def _too_large(most: int) -> Refusal:
    return Refusal(413, "too_large", f"the body is over the limit of {most:,} bytes")
