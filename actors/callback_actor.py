"""The actor that serves links, replies and receipts and runs channels' jobs, on the deploying node."""

import asyncio
import pickle
from contextlib import AsyncExitStack
from typing import Any

from reach_fabric.actors.base import LoopActor
from reach_fabric.fabric.agent import Agent
from reach_fabric.fabric.telemetry.tracing import Tracing


class CallbackActor(LoopActor):
    async def start(self) -> None:
        self._tracing, self._serving = Tracing(service="system:callbacks"), AsyncExitStack()

    def _agents(self) -> list[Agent[Any, Any]]:
        """One with `ray=` options may need packages that this node lacks."""
        roles = self.release.roster().roles.values()
        return [pickle.loads(self.release.code(role.address)) for role in roles if not role.ray]

    async def follow_release(self, is_active: bool) -> None:
        from reach_fabric.adapters.callbacks.server import serve_callbacks
        from reach_fabric.fabric.delivery.upkeep import keep_up

        if is_active:
            agents = await asyncio.to_thread(self._agents)
            await self._serving.aclose()
            session = await self.open_session(self._tracing)
            self._serving.push_async_callback(session.close)
            await self._serving.enter_async_context(serve_callbacks(session, agents))
            await self._serving.enter_async_context(keep_up(session, agents))

    async def finish(self, patience: float | None) -> None:
        await self._serving.aclose()
        await asyncio.to_thread(self._tracing.close)
