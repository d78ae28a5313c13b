"""The actor for one replica of an agent, a channel or the router."""

import asyncio
import pickle
from typing import Any

from reach_fabric.actors.base import LoopActor
from reach_fabric.actors.release import Release, address_of
from reach_fabric.actors.span_relay import relay_spans_home
from reach_fabric.fabric.host.host import Host
from reach_fabric.fabric.store.server import ask_once
from reach_fabric.fabric.telemetry.tracing import Tracing


class HostActor(LoopActor):
    def __init__(self, replica: str) -> None:
        self._replica, self._address = replica, address_of(replica) or ""
        self._code = b""
        self._loaded: Host | None = None
        self._hosts: list[Host] = []
        """The last takes work. Any other has an older config, and is finishing what it has."""
        self._drains: set[asyncio.Task[Any]] = set()
        super().__init__(Release.of(replica))

    async def start(self) -> None:
        if self.node != self.roster.home:
            relay_spans_home(self.release.app, self.node)
        self._tracing = Tracing(service=self._address)
        self._tracing.serve_whole_process()
        await ask_once(self.roster.redis_url, "PING")

    async def follow_release(self, is_active: bool) -> None:
        code = await asyncio.to_thread(self.release.code, self._address)
        if code != self._code:
            url, app = self.roster.redis_url, self.release.app
            host = Host(pickle.loads(code), self._replica, url, app, self._tracing)
            host.heartbeat.life = self.life
            host.load()
            self._code, self._loaded = code, host
        if self._loaded and is_active:
            await self._loaded.start(self.retire)
            if self._hosts:
                self._drains.add(drain := asyncio.create_task(self._drain(self._hosts[-1])))
                drain.add_done_callback(self._drains.discard)
            self._hosts.append(self._loaded)
            self._loaded = None

    async def _drain(self, host: Host) -> None:
        await host.stop(None)
        self._hosts.remove(host)

    async def finish(self, patience: float | None) -> None:
        await asyncio.gather(*(host.stop(patience) for host in self._hosts))
        await asyncio.to_thread(self._tracing.close)
