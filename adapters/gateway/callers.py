"""The callers whose tokens were valid a moment ago, and their open requests."""

import asyncio
import time
from contextlib import suppress
from typing import Any

from starlette.types import Scope

from reach_fabric.adapters.gateway.caller import Caller
from reach_fabric.adapters.gateway.door import Gateway
from reach_fabric.adapters.gateway.tokens import Tokens
from reach_fabric.adapters.serving import hang_up
from reach_fabric.protocols.errors import ReachError

TRUSTED_FOR = 1.0
"""Seconds after which Redis is asked about a token again, and so how long a revoked one may still work."""
_REMEMBERED = 20_000


class Pass:
    """One token or sign-in that is in use."""

    def __init__(self, hashed: str, caller: Caller) -> None:
        self.hashed, self.caller, self.trusted_until = hashed, caller, 0.0
        self.requests: dict[asyncio.Task[Any], Scope] = {}

    def cut(self, only_reads: bool = False) -> None:
        for task, scope in self.requests.items():
            if not only_reads or scope["method"] == "GET":
                scope["is_cut"] = True
                hang_up(scope)
                task.cancel()


class Callers:
    def __init__(self, gateway: Gateway) -> None:
        self._session, self._tokens = gateway.session, Tokens(gateway.session)
        self._agents = {agent.address: agent for agent in gateway.agents if ":" not in agent.address}
        self._passes: dict[str, Pass] = {}
        self._named: dict[str, Caller] = {}
        """A token and its sign-ins share one rate."""
        self._in_use = asyncio.Event()

    def trusted(self, hashed: str) -> Pass | None:
        known = self._passes.get(hashed)
        return known if known and known.trusted_until > time.monotonic() else None

    async def look_up(self, hashed: str) -> Pass | None:
        asked_at = time.monotonic()
        grant = await self._tokens.find(hashed)
        if grant is None:
            if ended := self._passes.pop(hashed, None):
                ended.cut()
            return None
        if hashed not in self._passes:
            if len(self._passes) >= _REMEMBERED:
                self._passes = {key: known for key, known in self._passes.items() if known.requests}
                self._named = {known.caller.name: known.caller for known in self._passes.values()}
            caller = self._named.get(grant.name)
            if caller is None or caller.grant != grant:
                caller = self._named[grant.name] = Caller(grant, self._session, self._agents)
            self._passes[hashed] = Pass(hashed, caller)
        found = self._passes[hashed]
        found.trusted_until = asked_at + TRUSTED_FOR
        self._in_use.set()
        return found

    def distrust(self, hashed: str) -> None:
        if known := self._passes.get(hashed):
            known.trusted_until = 0

    def cut(self, *, only_reads: bool) -> None:
        for known in self._passes.values():
            known.cut(only_reads)

    async def watch(self) -> None:
        """End the streams and waits of tokens that are no longer valid."""
        while True:
            await self._in_use.wait()
            self._in_use.clear()
            await asyncio.sleep(TRUSTED_FOR)
            await asyncio.gather(
                *(self._recheck(key) for key, known in self._passes.items() if known.requests)
            )

    async def _recheck(self, hashed: str) -> None:
        self._in_use.set()
        # Nothing is revoked while Redis is down.
        with suppress(ReachError):
            await self.look_up(hashed)
