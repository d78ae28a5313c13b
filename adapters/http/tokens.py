"""An access token that a channel's sends share."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

_EARLY = 300
"""Seconds before its end at which a token is renewed, or half its life if that is less."""


@dataclass(frozen=True)
class Token:
    value: str = field(repr=False)
    lifetime: float
    """Seconds."""


class TokenCache:
    """However many sends want a token at once, one fetch serves them all, and so does its failure."""

    def __init__(self, fetch: Callable[[], Awaitable[Token]]) -> None:
        self._fetch = fetch
        self._token: Token | None = None
        self._renew_at = 0.0
        self._fetching: asyncio.Task[Token] | None = None

    async def get(self) -> Token:
        # The wall clock, since a token also ages while the machine sleeps.
        if self._token and time.time() < self._renew_at:
            return self._token
        if self._fetching is None or self._fetching.done():
            self._fetching = asyncio.create_task(self._renew())
            # Every sender may be cancelled before it ends.
            self._fetching.add_done_callback(lambda task: task.cancelled() or task.exception())
        return await asyncio.shield(self._fetching)

    def discard(self, token: Token) -> None:
        """A late refusal of an old token leaves its successor alone."""
        if token is self._token:
            self._token = None

    def close(self) -> None:
        if self._fetching:
            self._fetching.cancel()

    async def _renew(self) -> Token:
        began, token = time.time(), await self._fetch()
        self._token, self._renew_at = token, began + max(token.lifetime - _EARLY, token.lifetime / 2)
        return token
