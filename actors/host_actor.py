"""The actor for one replica of an agent, a channel or the router."""

import asyncio
import pickle

from reach_fabric.actors.base import LoopActor, Posting
from reach_fabric.fabric.host.host import Host
from reach_fabric.fabric.telemetry.tracing import Tracing


class HostActor(LoopActor):
    def __init__(self, posting: Posting, replica: str, *pickled_agent: bytes) -> None:
        """The agent's code is unpickled here rather than by Ray, once the import paths are set."""
        self._pickled_agent, self._replica = b"".join(pickled_agent), replica
        super().__init__(posting)

    async def start(self) -> str:
        agent = pickle.loads(self._pickled_agent)
        self._tracing = Tracing(service=agent.name)
        self._tracing.serve_whole_process()
        self._host = Host(agent, self._replica, self.posting.redis_url, self.posting.app, self._tracing)
        await self._host.start(self.retire)
        return self._host.token

    async def finish(self, patience: float) -> None:
        await self._host.stop(patience)
        await asyncio.to_thread(self._tracing.close)
