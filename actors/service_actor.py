"""The actor of one service: the callback server, the gateway or the archiver."""

import asyncio
import pickle
from contextlib import AsyncExitStack
from typing import Any

from reach_fabric.actors.base import LoopActor
from reach_fabric.actors.release import Release
from reach_fabric.fabric.agent import Agent
from reach_fabric.fabric.service import Service
from reach_fabric.fabric.telemetry.tracing import Tracing


class ServiceActor(LoopActor):
    def __init__(self, release: Release, name: str) -> None:
        self._name = name
        super().__init__(release)

    async def start(self) -> None:
        self._tracing, self._serving = Tracing(service=f"system:{self._name}"), AsyncExitStack()

    def _load(self) -> tuple[Service, list[Agent[Any, Any]]]:
        """An agent with `ray=` options may need packages that this node lacks."""
        service = self.release.service(self._name)
        roles = self.release.roster().roles.values() if service.needs_agents else ()
        return service, [pickle.loads(self.release.code(role.address)) for role in roles if not role.ray]

    async def follow_release(self, is_active: bool) -> None:
        service, agents = await asyncio.to_thread(self._load)
        if is_active:
            await self._serving.aclose()
            session = await self.open_session(self._tracing)
            self._serving.push_async_callback(session.close)
            await self._serving.enter_async_context(service.serve(session, agents))

    async def finish(self, patience: float | None) -> None:
        await self._serving.aclose()
        await asyncio.to_thread(self._tracing.close)
