"""The health aggregator's actor. It also does what an app needs once, on the node that deployed it."""

import asyncio

from reach_fabric.actors.base import SessionActor
from reach_fabric.actors.span_relay import Export, post_here
from reach_fabric.fabric.client.stream import StreamIntake
from reach_fabric.fabric.health.aggregator import Aggregator
from reach_fabric.fabric.schedules import Scheduler
from reach_fabric.fabric.session import Session
from reach_fabric.fabric.telemetry.metrics import export_metrics_forever


class HealthActor(SessionActor):
    async def begin(self, session: Session) -> None:
        session.spawn(Aggregator().publish_forever(session.store))
        session.spawn(Scheduler(session.store, self.roster.schedules).fire_forever())
        session.spawn(StreamIntake(session).take_forever())
        self._metrics = asyncio.create_task(export_metrics_forever(session))

    async def finish(self, patience: float | None) -> None:
        if self._session:
            self._metrics.cancel()
            await asyncio.wait([self._metrics])
        await super().finish(patience)

    async def export(self, export: Export) -> int:
        return await asyncio.to_thread(post_here, export)
