"""The options of `reach drill`."""

import secrets
from pathlib import Path
from typing import Annotated

import typer

from reach_fabric.cli.common import AsJson, finish

# A user's handlers may cost money.
_BUILT_IN_TASKS, _APP_TASKS = 20_000, 200


def drill(
    app: Annotated[
        str | None, typer.Argument(metavar="[MODULE:APP]", help="Default: a built-in workload.")
    ] = None,
    tasks: Annotated[
        int | None, typer.Option(min=1, help=f"Default: {_BUILT_IN_TASKS:,}, or {_APP_TASKS} for your app.")
    ] = None,
    faults: Annotated[int, typer.Option(min=0, help="Kills, pauses and cuts in all.")] = 8,
    seed: Annotated[int | None, typer.Option(help="Fixes the load and the faults. Default: random.")] = None,
    sample: Annotated[
        list[str] | None, typer.Option(metavar="AGENT=JSON", help="A payload to send. Repeat it for more.")
    ] = None,
    samples: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="JSON Lines of agent, payload and key.")
    ] = None,
    patience: Annotated[float, typer.Option(min=1, help="Give up after so many seconds with no end.")] = 60,
    verbose: Annotated[bool, typer.Option("--verbose", help="Show what the actors print and log.")] = False,
    as_json: AsJson = False,
) -> None:
    """Kill actors and Redis under load, then audit every task. Your app's handlers really run."""
    from reach_fabric.cli.drill_report import run_drill
    from reach_fabric.drill.run import Orders

    tasks = tasks or (_APP_TASKS if app else _BUILT_IN_TASKS)
    orders = Orders(tasks, faults, secrets.randbelow(10**6) if seed is None else seed, patience)
    finish(run_drill(app, sample or [], samples, orders, verbose, as_json), as_json)
