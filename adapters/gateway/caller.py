"""Who is calling, and the view of the app that holds them to their token."""

import time
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any, Unpack, cast

from reach_fabric.fabric.agent import Agent
from reach_fabric.fabric.client.fabric import Fabric
from reach_fabric.fabric.client.search import TaskFilter, TaskPage
from reach_fabric.fabric.client.sender import Request
from reach_fabric.fabric.client.task import Task
from reach_fabric.fabric.client.tools import Tools
from reach_fabric.fabric.session import Session
from reach_fabric.protocols.address import AUDIENCE, CHANNEL, PERSON, TOPIC, split_reply
from reach_fabric.protocols.errors import Rejected
from reach_fabric.protocols.gateway import Forbidden, Grant, Scope
from reach_fabric.protocols.options import check_text
from reach_fabric.protocols.wording import clip

_SCOPE_OF_KIND: dict[str, Scope] = {
    PERSON: "notify",
    CHANNEL: "notify",
    TOPIC: "topics",
    AUDIENCE: "campaigns",
    "mcp:": "tools",
}


class Caller:
    def __init__(self, grant: Grant, session: Session, agents: Mapping[str, Agent[Any, Any]]) -> None:
        self.grant, self.name, self.is_operator = grant, grant.name, "operator" in grant.scopes
        self.fabric = ScopedFabric(session, agents, self).acting_for(self.name, sees_all=self.is_operator)
        self.open_requests = self.held_bytes = 0
        self._allowance, self._counted_at = float(grant.rate or 0), time.monotonic()

    def may(self, scope: Scope) -> bool:
        return self.is_operator or scope in self.grant.scopes

    def require(self, scope: Scope) -> None:
        if not self.may(scope):
            raise Forbidden(f"this takes the scope `{scope}`, which the token {self.name} lacks")

    def may_send_to(self, address: str) -> bool:
        try:
            self.require_address(address)
        except Forbidden:
            return False
        return True

    def require_address(self, address: str) -> None:
        kind, colon, rest = address.partition(":")
        # A channel's subscribers trust that what they get was written by a person.
        if kind == "system" or (kind + colon == TOPIC and ":" in rest):
            raise Forbidden(f"only the fabric itself sends to {clip(address, 100)!r}")
        self.require(_SCOPE_OF_KIND.get(kind + colon, "agents"))
        patterns, proper = self.grant.to, split_reply(address)[0]
        # An expression can be made to match any pattern and still select anybody.
        is_literal = kind + colon == AUDIENCE
        if patterns and not any(
            pattern in (proper, "audience:*") if is_literal else fnmatchcase(proper, pattern)
            for pattern in patterns
        ):
            raise Forbidden(f"the token {self.name} may send only to {clip(', '.join(patterns), 300)}")

    def own(self, key: str) -> str:
        """A key or a conversation, set apart from those of other callers."""
        prefix = f"token:{self.name}/"
        return key if self.may("shared") or key.startswith(prefix) else prefix + key

    def spend(self, requests: int = 1) -> float:
        """Count them against the rate, or return the seconds until there is room for them."""
        if not (rate := self.grant.rate):
            return 0
        now = time.monotonic()
        self._allowance = min(self._allowance + (now - self._counted_at) * rate / 60, rate)
        self._counted_at = now
        if self._allowance < requests:
            return (requests - self._allowance) * 60 / rate
        self._allowance -= requests
        return 0


class ScopedFabric(Fabric):
    """Every door sends through one, so the scopes are checked in one place."""

    def __init__(self, session: Session, agents: Mapping[str, Agent[Any, Any]], caller: Caller) -> None:
        super().__init__(session, agents)
        self._caller = caller

    async def tools(self) -> Tools:
        tools = await super().tools()
        return Tools(tool for tool in tools.values() if self._caller.may_send_to(tool.address))

    async def tasks(
        self, *, limit: int = 50, after: str | None = None, **wanted: Unpack[TaskFilter]
    ) -> TaskPage:
        return await super().tasks(limit=limit, after=after, **cast(TaskFilter, self._scoped(wanted)))

    def _request(self, address: object, payload: object, options: Mapping[str, Any]) -> Request:
        name = address if isinstance(address, str) else getattr(address, "address", "")
        self._caller.require_address(name)
        return super()._request(address, payload, self._scoped(options) if options else options)

    def _scoped(self, options: Mapping[str, Any]) -> Mapping[str, Any]:
        caller, limits = self._caller, self._session.limits
        if options.get("priority") == "critical":
            caller.require("critical")
        if (follower := options.get("progress_to")) is not None:
            caller.require_address(check_text("progress_to", follower, limits))
        owned = {
            name: caller.own(check_text(name, options[name], limits))
            for name in ("key", "conversation")
            if options.get(name) is not None
        }
        return {**options, **owned}

    async def _task_for(self, request: Request, verdict: Any) -> Task[Any]:
        return await super()._task_for(request, self.without_hints(verdict))

    def without_hints(self, verdict: Any) -> Any:
        """An unknown address is usually told the nearest, which would list the directory bit by bit."""
        if isinstance(verdict, dict) and verdict.get("refused") == "unknown" and not self._caller.is_operator:
            raise Rejected(f"nothing has the address {clip(verdict['detail'], 100)!r}", "unknown")
        return verdict
