"""`reach doctor`, as typer sees it."""

from typing import Annotated

import typer

from reach_fabric.cli.common import AsJson, DataDir, EnvFile, RedisUrl, finish


def doctor(
    app: Annotated[
        str | None, typer.Argument(metavar="[MODULE:APP]", help="Default: only reach.yaml is checked.")
    ] = None,
    redis: RedisUrl = None,
    ray: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Default: RAY_ADDRESS, or none.")] = None,
    data_dir: DataDir = None,
    env_file: EnvFile = None,
    as_json: AsJson = False,
) -> None:
    """Check Redis, Ray, the clocks, the exporters and the config, and say how to mend each."""
    from reach_fabric.cli.checkup import examine

    finish(examine(app, redis, ray, data_dir, env_file, as_json), as_json)
