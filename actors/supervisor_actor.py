"""The supervisor of a release that outlives the process that deployed it."""

from reach_fabric.actors.base import SessionActor
from reach_fabric.actors.supervisor import Supervisor
from reach_fabric.fabric.session import Session


class SupervisorActor(SessionActor):
    async def begin(self, session: Session) -> None:
        self._supervisor = Supervisor(self.release, session)
        await self._supervisor.adopt()
        await self._supervisor.look()
        session.spawn(self._supervisor.supervise_forever())

    async def settle(self) -> str | None:
        return (await self.ready()).failure or await self.on_own_loop(self._supervisor.settle())

    async def finish(self, patience: float | None) -> None:
        self._supervisor.close()
        await super().finish(patience)
