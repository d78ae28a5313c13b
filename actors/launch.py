"""One run of a plan: its Redis, its Ray and its actors, of which it stops only what it started."""

import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from reach_fabric.actors.private_redis import private_redis
from reach_fabric.actors.ray_runtime import runtime
from reach_fabric.fabric.client.connect import data_folder, given_redis_url, open_session
from reach_fabric.fabric.client.fabric import Fabric
from reach_fabric.fabric.plan import Plan


@asynccontextmanager
async def launch(
    plan: Plan, redis_url: str | None, ray_address: str | None, data_dir: str | os.PathLike[str] | None
) -> AsyncIterator[Fabric]:
    async with AsyncExitStack() as stack:
        given_url = given_redis_url(redis_url)
        url = given_url or (await stack.enter_async_context(private_redis(data_folder(data_dir)))).url
        ray_address = ray_address or os.environ.get("RAY_ADDRESS") or None
        session = await stack.enter_async_context(open_session(url, plan.name, plan.settings))
        if given_url:
            await plan.check(session.store)
            await plan.register(session)
        else:
            await plan.take_over(session)
        ray = await stack.enter_async_context(runtime.use(ray_address))

        # Ray reads its settings on import, so this waits until they are made.
        from reach_fabric.actors.deployment import Deployment

        deployment = Deployment(plan, session.store, ray)
        try:
            await deployment.start()
        except BaseException:
            deployment.kill()
            raise
        stack.push_async_callback(deployment.stop)
        yield Fabric(session, plan.agents)
