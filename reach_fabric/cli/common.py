"""What the commands share: their options, and how their work becomes an exit code."""

from collections.abc import Coroutine
from pathlib import Path
from typing import Annotated, Any

import typer

TASK_FAILED, BAD_REQUEST, NOT_KNOWN, INTERRUPTED = 1, 2, 3, 130

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
RedisUrl = Annotated[
    str | None,
    typer.Option("--redis", metavar="URL", help="Default: REACH_REDIS_URL, or the data folder's own."),
]
DataDir = Annotated[Path | None, typer.Option("--data-dir", help="Default: REACH_DATA_DIR, or .reach.")]
RayAddress = Annotated[
    str | None, typer.Option("--ray", metavar="ADDRESS", help="Default: RAY_ADDRESS, or a local Ray.")
]
EnvFile = Annotated[Path | None, typer.Option("--env-file", help="NAME=value lines, for config and agents.")]
AppReference = Annotated[
    str, typer.Argument(metavar="MODULE:APP", help="Such as newsroom:app, or newsroom.py.")
]
Timeout = Annotated[float | None, typer.Option(help="Seconds after which to stop waiting.")]
AppName = Annotated[str | None, typer.Option("--app", help="Needed if Redis holds several apps.")]


def finish(work: Coroutine[Any, Any, int], as_json: bool) -> None:
    import asyncio

    from reach_fabric.cli.output import show_error
    from reach_fabric.protocols.errors import ReachError, TaskFailed, Unconfirmed

    try:
        code = asyncio.run(work)
    except (ReachError, TimeoutError) as error:
        show_error(error, as_json)
        is_open = isinstance(error, Unconfirmed | TimeoutError)
        code = TASK_FAILED if isinstance(error, TaskFailed) else NOT_KNOWN if is_open else BAD_REQUEST
    except KeyboardInterrupt:
        code = INTERRUPTED
    raise typer.Exit(code)
