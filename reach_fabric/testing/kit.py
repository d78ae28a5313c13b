"""An app's hosts on the test's own event loop."""

import asyncio
import contextvars
import logging
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import get_args

from reach_fabric.actors.private_redis import private_redis
from reach_fabric.adapters.callbacks.service import CALLBACKS
from reach_fabric.adapters.history.service import HISTORY
from reach_fabric.fabric.client.connect import open_session
from reach_fabric.fabric.client.fabric import Fabric
from reach_fabric.fabric.client.stream import StreamIntake
from reach_fabric.fabric.delivery.receipts import record_receipt
from reach_fabric.fabric.delivery.upkeep import Upkeep, keep_up
from reach_fabric.fabric.health.aggregator import Aggregator
from reach_fabric.fabric.host.host import Host
from reach_fabric.fabric.plan import Plan
from reach_fabric.fabric.replies.answering import results_of
from reach_fabric.fabric.replies.intake import Intake, Taken
from reach_fabric.fabric.schedules import Scheduler
from reach_fabric.fabric.session import Session
from reach_fabric.protocols.channel import FailureKind, Receipt, ReceiptStatus
from reach_fabric.protocols.errors import ConfigError, Rejected
from reach_fabric.protocols.events import instant
from reach_fabric.protocols.identity import random_id
from reach_fabric.protocols.inbound import Inbound, Press
from reach_fabric.protocols.options import milliseconds
from reach_fabric.protocols.wording import suggest
from reach_fabric.testing.capture import Outbox, Sent
from reach_fabric.testing.history import LazyArchiver, archiving

logger = logging.getLogger("reach_fabric")

_QUIET_ROUNDS = 3
_PATIENCE_WITH_HANDLERS = 2.0


class TestFabric(Fabric):
    """A `Fabric` that also shows what was sent, plays replies, breaks things and moves the clock."""

    __test__ = False

    def __init__(
        self, session: Session, plan: Plan, outbox: Outbox, upkeep: Upkeep, archiver: LazyArchiver
    ) -> None:
        super().__init__(session, plan.agents)
        self._plan, self._outbox, self._upkeep, self._archiver = plan, outbox, upkeep, archiver
        self._hosts: dict[tuple[str, int], Host] = {}
        self._scheduler = Scheduler(session.store, plan.schedules)

    @property
    def sent(self) -> list[Sent]:
        """Every message that a channel has sent so far. Await `settle` first."""
        return list(self._outbox.sent)

    def break_channel(self, name: str, kind: FailureKind | None = "transient") -> None:
        """Make every send on a channel fail in this way, or with None work again."""
        if name not in self._outbox.failures:
            raise ConfigError(f"the app has no channel {name!r}. {suggest(name, self._outbox.failures)}")
        self._outbox.failures[name] = kind

    async def reply(self, to: Sent, text: str, *, by: str | None = None) -> Taken:
        """Write back in a message's thread, as its reader or as the person `by`, and say what came of it."""
        item = Inbound(id=random_id(), person=by or to.person, text=text, thread=to.provider_id)
        return await self._play(to.channel, item)

    async def press(self, on: Sent, label: str, *, by: str | None = None) -> Taken:
        """Press one of a question's buttons."""
        buttons = {b.label: b.data for b in (on.delivery.reply.buttons if on.delivery.reply else ())}
        if not (data := buttons.get(label)):
            raise Rejected(f"this message on {on.channel} has no button {label!r}. {suggest(label, buttons)}")
        return await self._play(on.channel, Press(id=random_id(), person=by or on.person, data=data))

    async def receipt(self, of: Sent, status: ReceiptStatus = "read") -> None:
        """Have the provider report what became of a message."""
        if status not in get_args(ReceiptStatus):
            raise Rejected(f"no receipt says {status!r}. {suggest(status, get_args(ReceiptStatus))}")
        await record_receipt(self._session, of.channel, Receipt(of.delivery.id, status))
        await self.settle()

    async def _play(self, channel: str, item: Inbound | Press) -> Taken:
        taken = await Intake(self._session, results_of(self._plan.hosted)).take(channel, item)
        await self.settle()
        return taken

    async def now(self) -> datetime:
        """The fabric's clock, which `advance` moves."""
        return instant(await self._session.store.now())

    async def settle(self, timeout: float = 10) -> None:
        """Wait until nothing more can happen without new work or the passing of time."""
        busy, quiet = ["the store"], 0
        try:
            async with asyncio.timeout(timeout):
                while quiet < _QUIET_ROUNDS:
                    busy = await self._busy()
                    quiet = 0 if busy else quiet + 1
                    await asyncio.sleep(0.002 if busy else 0)
        except TimeoutError:
            raise TimeoutError(f"still working after {timeout:g} seconds: {', '.join(busy)}") from None

    async def _busy(self) -> list[str]:
        # A round trip on each host's own line flushes what it has queued.
        await asyncio.gather(*(host.session.store.sweep() for host in self._hosts.values()))
        backlogged = {
            queue.address
            for queue in (await self.overview()).queues
            if queue.ready and queue.up and not queue.paused
        }
        return sorted(
            backlogged | {address for (address, _), host in self._hosts.items() if not host.is_idle}
        )

    async def advance(self, span: float | timedelta) -> None:
        """Move the clock, stopping at each delay, sleep, retry, deadline, schedule and poll for its work."""
        store, left = self._session.store, milliseconds("span", span)[0] or 0
        end = await store.now() + left
        while True:
            until_schedule = await self._scheduler.fire_due()
            with suppress(TimeoutError):
                await self.settle(_PATIENCE_WITH_HANDLERS)
            if await self._upkeep.next_due() == 0 or self._upkeep.is_working:
                await self._upkeep.run_due()
                continue
            await self._archiver.make_way()
            if left <= 0:
                return
            left = end - await store.now()
            dues = left, until_schedule, await store.next_due(), await self._upkeep.next_due()
            step = max(min(due for due in dues if due is not None), 0)
            await store.advance(step)
            left -= step

    async def restart(self) -> None:
        """Stop every handler where it stands, and run it again in a new host, as a deploy would."""
        await self._stop()
        await self._start()

    async def _start(self) -> None:
        starts = [
            self._start_host(a.address, replica)
            for a in self._plan.hosted
            for replica in range(a.policy.replicas.least or 1)
        ]
        for failure in await asyncio.gather(*starts, return_exceptions=True):
            if failure:
                raise failure

    async def _start_host(self, address: str, replica: int) -> None:
        session = self._session
        agent = next(agent for agent in self._plan.hosted if agent.address == address)
        host = Host(agent, str(replica), self.redis_url, self._plan.name, session.tracing)

        async def replace_host(why: str) -> None:
            logger.warning("replacing a host of %s: %s", address, why)
            await self._hosts.pop((address, replica)).stop(0)
            await self._start_host(address, replica)

        def on_unusable(why: str) -> None:
            session.loop.call_soon_threadsafe(
                lambda: session.spawn(replace_host(why)), context=contextvars.Context()
            )

        await host.start(on_unusable)
        self._hosts[address, replica] = host

    async def _stop(self) -> None:
        hosts, self._hosts = self._hosts, {}
        await asyncio.gather(*(host.stop(0) for host in hosts.values()))


@asynccontextmanager
async def run_in_process(plan: Plan, outbox: Outbox) -> AsyncIterator[TestFabric]:
    plan = replace(plan, settings=plan.settings.model_copy(update={"relaxed": True}))
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="reach-")))
        plan = plan.kept_in(folder).without_implied_services().with_throwaway_files()
        redis = await stack.enter_async_context(private_redis(folder, durable=False))
        session = await stack.enter_async_context(
            open_session(redis.url, plan.name, plan.settings, read_environment=False)
        )
        await plan.take_over(session)
        upkeep = await stack.enter_async_context(keep_up(session, plan.hosted))
        fabric = TestFabric(
            session, plan, outbox, upkeep, await stack.enter_async_context(archiving(session))
        )
        stack.push_async_callback(fabric._stop)
        for service in plan.services:
            # Their jobs follow the test's clock instead, and replies and receipts are played.
            if service not in (CALLBACKS, HISTORY):
                await stack.enter_async_context(service.serve(session, plan.hosted))
        await fabric._start()
        await fabric._scheduler.fire_due()
        session.spawn(Aggregator().publish_forever(session.store))
        session.spawn(fabric._scheduler.fire_forever())
        session.spawn(StreamIntake(session).take_forever())
        yield fabric
