"""One run of a plan: its Redis, its Ray and its actors, of which it stops only what it started."""

import asyncio
import logging
import os
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from reach_fabric.actors.private_redis import made_data_folder, private_redis
from reach_fabric.actors.ray_runtime import runtime
from reach_fabric.actors.surroundings import Surroundings, telemetry_environment
from reach_fabric.fabric.client.connect import given_redis_url, open_session
from reach_fabric.fabric.client.fabric import Fabric
from reach_fabric.fabric.plan import Plan
from reach_fabric.fabric.session import Session
from reach_fabric.protocols.errors import Rejected

logger = logging.getLogger("reach_fabric")


def given_ray_address(given: str | None) -> str | None:
    """None for a Ray of our own."""
    address = given or os.environ.get("RAY_ADDRESS") or None
    return None if address == "local" else address


@asynccontextmanager
async def launch(
    plan: Plan, redis_url: str | None, ray_address: str | None, data_dir: str | os.PathLike[str] | None
) -> AsyncIterator[Fabric]:
    async with AsyncExitStack() as stack:
        url, cluster = given_redis_url(redis_url), given_ray_address(ray_address)
        folder = made_data_folder(data_dir)
        plan, is_sole = plan.kept_in(folder), not url
        if cluster:
            await stack.enter_async_context(runtime.use(cluster))
        if not url:
            listen = runtime.node_address() if cluster else None
            url = (await stack.enter_async_context(private_redis(folder, listen=listen))).url
        session = await stack.enter_async_context(open_session(url, plan.name, plan.settings))
        await (plan.take_over(session) if is_sole else plan.check(session.store))
        await stack.enter_async_context(runtime.use(cluster))
        await stack.enter_async_context(_running(plan, session, is_registered=is_sole))
        yield Fabric(session, plan.agents)


@asynccontextmanager
async def _running(plan: Plan, session: Session, *, is_registered: bool) -> AsyncIterator[None]:
    # Ray reads its settings on import, so these wait until they are made.
    from reach_fabric.actors.deployment import Deployment
    from reach_fabric.actors.release import Release
    from reach_fabric.actors.shutdown import Shutdown

    deployment = Deployment(plan, session, Release.new(plan.name, lasting=False))
    try:
        paths = [str(Path(path).absolute()) for path in sys.path]
        surroundings = Surroundings(paths, telemetry_environment())
        await deployment.prepare(surroundings, can_grow=not runtime.is_local, replaces=False)
        if not is_registered:
            await plan.register(session)
        await deployment.activate()
    except BaseException:
        deployment.supervisor.close()
        deployment.release.end()
        raise
    if paused := [queue.address for queue in (await session.store.overview()).queues if queue.paused]:
        logger.warning("still paused: %s. `reach resume` lets their tasks run.", ", ".join(paused))
    supervising = asyncio.create_task(deployment.supervisor.supervise_forever())
    try:
        yield
    finally:
        supervising.cancel()
        deployment.supervisor.close()
        await Shutdown([deployment.release], session.store, runtime.relay).run()
        with suppress(Rejected):
            if left := (await session.store.overview()).open:
                logger.warning(
                    "%s: %d unfinished tasks are stored, and go on at the next run", plan.name, left
                )
