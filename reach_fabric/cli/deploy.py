"""`reach deploy`, `reach reload` and `reach stop`."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from reach_fabric.actors import keeper
from reach_fabric.actors.launch import given_ray_address
from reach_fabric.actors.private_redis import made_data_folder
from reach_fabric.actors.ray_runtime import RayRuntime, Shipment, runtime
from reach_fabric.actors.surroundings import Surroundings, telemetry_environment
from reach_fabric.cli.entrance import gateway_url, show_entrance
from reach_fabric.cli.loading import code_folder, load_app, load_env_file
from reach_fabric.cli.output import err, out, print_json
from reach_fabric.cli.status import queue_table
from reach_fabric.fabric.client.connect import data_folder, given_redis_url, open_session
from reach_fabric.fabric.store.server import shown
from reach_fabric.protocols.errors import ConfigError, Rejected
from reach_fabric.protocols.wording import suggest


@dataclass(frozen=True)
class DeployOptions:
    redis: str | None
    ray: str | None
    data_dir: Path | None
    env: Sequence[str]
    env_file: Path | None
    nodes: int
    timeout: float
    force: bool


def _surroundings(code: Path, names: Sequence[str], is_local: bool) -> Surroundings:
    """On this machine, agents see what they would under `reach run`. A cluster's nodes have their own."""
    if missing := [name for name in names if name not in os.environ]:
        raise ConfigError(f"--env names a variable to pass on, and {missing[0].partition('=')[0]} is not set")
    if is_local:
        names = [*names, *(name for name in os.environ if not name.startswith(("RAY_", "PYTHON")))]
    paths = [Path(path).absolute() for path in sys.path]
    shipped = [path for path in paths if path.is_relative_to(code) and not path.is_relative_to(sys.prefix)]
    return Surroundings(
        [str(path.relative_to(code)) for path in shipped],
        telemetry_environment() | {name: os.environ[name] for name in names},
        # What an agent wrote to the shipped copy would be deleted with it.
        str(Path.cwd()) if is_local else None,
    )


async def deploy(reference: str, options: DeployOptions, as_json: bool) -> int:
    from_file = load_env_file(options.env_file)
    app = load_app(reference)
    folder = made_data_folder(options.data_dir)
    plan, code = app.plan().kept_in(folder), code_folder(reference)
    cluster, url = given_ray_address(options.ray), given_redis_url(options.redis)
    surroundings = _surroundings(code, [*options.env, *from_file], is_local=not cluster)

    async with AsyncExitStack() as undo, AsyncExitStack() as stack:

        async def keep(kept: keeper.Kept, listen: str | None = None) -> keeper.Record:
            record, is_new = await asyncio.to_thread(keeper.ensure, folder, kept, listen)
            if is_new:
                undo.push_async_callback(asyncio.to_thread, keeper.end, folder, kept)
            return record

        entrance = keeper.Record(cluster) if cluster else await keep("ray")
        shipment = Shipment(code, [folder, Path(sys.prefix), *filter(None, [options.env_file])])
        await stack.enter_async_context(runtime.use(entrance.address, entrance.token, shipment))
        from reach_fabric.actors.rollout import Rollout, Stage, wait_for_nodes

        listen = runtime.node_address() if cluster else None
        own_url = url or (await keep("redis", listen)).address
        if listen and own_url.startswith("unix:"):
            raise ConfigError(f"other nodes cannot reach Redis at {shown(own_url)}. Give one that they can.")
        session = await stack.enter_async_context(open_session(own_url, plan.name, plan.settings))
        rollout = Rollout(plan, session)
        await wait_for_nodes(options.nodes, options.timeout)
        err.print(f"deploying {plan.name} from {code}", style="dim")
        try:
            async with asyncio.timeout(options.timeout):
                release = await rollout.run(
                    surroundings, can_grow=bool(cluster), is_sole=not url, force=options.force
                )
        except TimeoutError:
            waited = f"{plan.name} waited {options.timeout:g} s for its actors."
            raise ConfigError(f"{waited} {rollout.stage}") from None
        except ConfigError as error:
            raise ConfigError(f"{error}\n{rollout.stage}") from None
        finally:
            if rollout.stage is Stage.STARTING:
                undo.pop_all()
        overview, logs = await session.store.overview(), runtime.log_folder()

    gateway = gateway_url(app)
    if as_json:
        print_json(
            {
                "app": plan.name,
                "release": release.id,
                "redis_url": shown(own_url),
                "logs": logs,
                "gateway": gateway,
            }
        )
    else:
        out.print(queue_table(overview, {}))
        out.print(
            f"\n{plan.name} is running. Its actors write their output to {logs}. End it with `reach stop`."
        )
        show_entrance(gateway, folder)
    return 0


@asynccontextmanager
async def _running_ray(ray: str | None, folder: Path) -> AsyncIterator[RayRuntime]:
    cluster = given_ray_address(ray)
    entrance = keeper.Record(cluster) if cluster else keeper.find(folder, "ray")
    if not entrance:
        raise Rejected(f"no app is running on {folder}. For a cluster, pass --ray or set RAY_ADDRESS.")
    async with runtime.use(entrance.address, entrance.token):
        yield runtime


async def reload(
    reference: str, ray: str | None, data_dir: Path | None, env_file: Path | None, as_json: bool
) -> int:
    load_env_file(env_file)
    plan = load_app(reference).plan()
    async with _running_ray(ray, data_folder(data_dir)):
        from reach_fabric.actors import rollout

        await rollout.reload(plan)
    if as_json:
        print_json({"app": plan.name})
    else:
        out.print(f"{plan.name} has its new config.")
    return 0


async def stop(
    app: str | None, ray: str | None, data_dir: Path | None, patience: float, as_json: bool
) -> int:
    folder, stopped, others = data_folder(data_dir), list[str](), list[str]()
    if (record := keeper.find(folder, "ray")) and not record.keeper:
        raise Rejected(f"`reach run` is using the data folder {folder}. Stop it with Ctrl-C.")
    # Ray may be lost, and its Redis still there to be stopped.
    if given_ray_address(ray) or record or not keeper.find(folder, "redis"):
        async with _running_ray(ray, folder):
            stopped, others = await _stop_releases(app, patience)
    ended = [kept for kept in keeper.KEPT if not others and await asyncio.to_thread(keeper.end, folder, kept)]
    if as_json:
        print_json({"apps": stopped, "services": ended})
    else:
        names = [*stopped, *(f"its {kept.title()}" for kept in ended)]
        out.print(
            f"Stopped {', '.join(names)}. Unfinished tasks go on at the next deploy."
            if names
            else "Nothing was running."
        )
    return 0


async def _stop_releases(app: str | None, patience: float) -> tuple[list[str], list[str]]:
    """Returns the app that it stopped, if any, and those that still run."""
    from reach_fabric.actors.release import Release
    from reach_fabric.actors.shutdown import Shutdown

    lasting = [release for release in Release.stored() if release.is_lasting]
    apps = sorted({release.app for release in lasting})
    if app is None and len(apps) > 1:
        raise Rejected(f"several apps are deployed. Name one with --app: {', '.join(apps)}")
    if app is not None and app not in apps:
        raise Rejected(f"no app called {app!r} is deployed. {suggest(app, apps)}")
    releases = [release for release in lasting if app in (None, release.app)]
    if not releases:
        return [], []
    async with AsyncExitStack() as stack:
        name, store = releases[-1].app, None
        # The actors are stopped even if Redis is gone.
        with suppress(Rejected, ConfigError):
            opening = open_session(releases[-1].roster().redis_url, name, read_environment=False)
            store = (await stack.enter_async_context(opening)).store
        await Shutdown(releases, store, None).run(patience)
    return [name], [other for other in apps if other != name]
