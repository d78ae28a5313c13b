"""Channels whose providers a test scripts, on the real engine."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from reach_fabric import Abilities, App, Channel, SendFailed
from reach_fabric.testing.capture import Outbox
from reach_fabric.testing.kit import run_in_process

QUIET = {"policy": {"storms": False, "quiet_hours": False}}


class Provider:
    """Each try takes the next step of the script, and then does as `otherwise` says.

    A step is "ok", a kind of failure, an exception, "hang" (arrives, never answers) or "lost" (`unknown`,
    and did not arrive). An `unknown` try does arrive.
    """

    def __init__(self, *script, otherwise="ok", can_ask=False, **abilities):
        self.script, self.otherwise, self.can_ask = list(script), otherwise, can_ask
        self.abilities = Abilities(**abilities)
        self.tries, self.arrived, self.times = [], [], []
        self.hanging, self.lookup_fails, self.while_sending = asyncio.Event(), False, None

    @property
    def texts(self):
        return [delivery.message.plain for delivery in self.arrived]

    def gaps(self):
        return [
            (later - earlier).total_seconds()
            for earlier, later in zip(self.times, self.times[1:], strict=False)
        ]

    async def send(self, delivery):
        step = self.script.pop(0) if self.script else self.otherwise
        self.tries.append(delivery)
        self.times.append(await self.clock())
        is_repeat = self.abilities.dedup_window and any(delivery.id == other.id for other in self.arrived)
        if step in ("ok", "unknown", "hang") and not is_repeat:
            self.arrived.append(delivery)
        if self.while_sending:
            await self.while_sending(delivery)
        if step == "hang":
            self.hanging.set()
            await asyncio.Event().wait()
        if isinstance(step, Exception):
            raise step
        if step != "ok":
            raise SendFailed("unknown" if step == "lost" else step, f"scripted for {delivery.address}")
        return f"id-{len(self.arrived)}"

    def adapter(self):
        provider = self

        class Scripted(Channel):
            abilities = provider.abilities

            async def send(self, delivery):
                return await provider.send(delivery)

        class Askable(Scripted):
            async def look_up(self, delivery):
                if provider.lookup_fails:
                    raise ConnectionError("no status today")
                return any(delivery.id == other.id for other in provider.arrived) and "found"

        return Askable if self.can_ask else Scripted


@pytest.fixture
async def start():
    """`start(chat=provider, mail=(provider, settings))`. Ann has every channel, and Bo only the first."""
    async with AsyncExitStack() as stack:

        async def start(config=None, agents=(), **channels):
            pairs = {
                name: given if isinstance(given, tuple) else (given, {}) for name, given in channels.items()
            }
            people = {
                "ann": {"addresses": {name: f"ann-{name}" for name in pairs}},
                "bo": {"addresses": {next(iter(pairs)): "bo-first"}},
            }
            entries = {name: {"type": f"{name}_type", **settings} for name, (_, settings) in pairs.items()}
            whole = {"channels": entries, "people": people, "limits": {"backoff": 0.005}, **QUIET}
            app = App("test", config=whole | (config or {}))
            for name, (provider, _) in pairs.items():
                app.channel(provider.adapter(), name=f"{name}_type")
            for agent in agents:
                handler, options = agent if isinstance(agent, tuple) else (agent, {})
                app.agent(handler, **options)
            fabric = await stack.enter_async_context(run_in_process(app.plan(), Outbox()))
            for provider, _ in pairs.values():
                provider.clock = fabric.now
            return fabric

        yield start


async def queue_of(fabric, channel):
    await fabric.settle()
    return next(queue for queue in (await fabric.overview()).queues if queue.address == f"channel:{channel}")
