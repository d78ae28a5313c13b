"""The commands that deploy and steer an app. Like all others, each imports what it needs when it runs."""

from typing import Annotated

import typer

from reach_fabric.cli.common import (
    AppName,
    AppReference,
    AsJson,
    DataDir,
    EnvFile,
    RayAddress,
    RedisUrl,
    finish,
)

Addresses = Annotated[list[str] | None, typer.Argument(help="Agents or channel:NAME. Default: all.")]


def deploy(
    app: AppReference,
    redis: RedisUrl = None,
    ray: RayAddress = None,
    data_dir: DataDir = None,
    env: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A variable to pass on to a cluster's actors.")
    ] = None,
    env_file: EnvFile = None,
    nodes: Annotated[int, typer.Option(min=1, help="First wait for this many nodes, up to --timeout.")] = 1,
    timeout: Annotated[float, typer.Option(min=0, help="Seconds to wait until it is healthy.")] = 600,
    force: Annotated[
        bool, typer.Option("--force", help="Even if it cannot take over stored tasks or state.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Ship an app's code and leave it running, in place of its last version."""
    from reach_fabric.cli import deploy as work

    options = work.DeployOptions(redis, ray, data_dir, env or [], env_file, nodes, timeout, force)
    finish(work.deploy(app, options, as_json), as_json)


def reload(
    app: AppReference,
    ray: RayAddress = None,
    data_dir: DataDir = None,
    env_file: EnvFile = None,
    as_json: AsJson = False,
) -> None:
    """Give a running app its changed config, with no restart."""
    from reach_fabric.cli import deploy as work

    finish(work.reload(app, ray, data_dir, env_file, as_json), as_json)


def stop(
    app: AppName = None,
    ray: RayAddress = None,
    data_dir: DataDir = None,
    patience: Annotated[float, typer.Option(min=0, help="Seconds that working handlers get to end.")] = 10,
    as_json: AsJson = False,
) -> None:
    """Stop a deployed app. Its unfinished tasks stay stored."""
    from reach_fabric.cli import deploy as work

    finish(work.stop(app, ray, data_dir, patience, as_json), as_json)


def scale(
    address: Annotated[str, typer.Argument(help="An agent, or channel:NAME.")],
    replicas: Annotated[str, typer.Argument(help="A number, a range such as 0-8, or `default`.")],
    redis: RedisUrl = None,
    data_dir: DataDir = None,
    app: AppName = None,
    as_json: AsJson = False,
) -> None:
    """Set how many replicas an agent or channel has."""
    from reach_fabric.cli import steer
    from reach_fabric.cli.place import Place

    finish(steer.scale(Place(redis, data_dir, app), address, replicas, as_json), as_json)


def pause(
    addresses: Addresses = None,
    redis: RedisUrl = None,
    data_dir: DataDir = None,
    app: AppName = None,
    as_json: AsJson = False,
) -> None:
    """Start no more tasks. New ones are still accepted, and wait."""
    from reach_fabric.cli import steer
    from reach_fabric.cli.place import Place

    finish(steer.set_paused(Place(redis, data_dir, app), addresses or [], True, as_json), as_json)


def resume(
    addresses: Addresses = None,
    redis: RedisUrl = None,
    data_dir: DataDir = None,
    app: AppName = None,
    as_json: AsJson = False,
) -> None:
    """Undo a pause."""
    from reach_fabric.cli import steer
    from reach_fabric.cli.place import Place

    finish(steer.set_paused(Place(redis, data_dir, app), addresses or [], False, as_json), as_json)


COMMANDS = deploy, reload, stop, scale, pause, resume
