"""The commands. Each imports what it needs when it runs, so that `--help` is quick."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from reach_fabric.cli import operations, sending, tasks
from reach_fabric.cli.answer import answer
from reach_fabric.cli.campaign import campaign
from reach_fabric.cli.channels import channels
from reach_fabric.cli.common import (
    AppReference,
    AsJson,
    DataDir,
    EnvFile,
    RayAddress,
    RedisUrl,
    finish,
)
from reach_fabric.cli.doctor import doctor
from reach_fabric.cli.drill import drill
from reach_fabric.cli.init import init
from reach_fabric.cli.mcp import mcp
from reach_fabric.cli.people import people
from reach_fabric.cli.report import report
from reach_fabric.cli.review import review
from reach_fabric.cli.route import route
from reach_fabric.cli.schema import schema
from reach_fabric.cli.tokens import tokens

cli = typer.Typer(
    help="Durable mailboxes for AI agents and the people they work for.",
    no_args_is_help=True,
    # A traceback's local variables can hold secrets.
    pretty_exceptions_enable=False,
)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(version("reach-fabric"))
        raise typer.Exit


@cli.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def demo(
    folder: Annotated[
        Path | None,
        typer.Argument(exists=True, file_okay=False, help="Default: part of the standard library."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Review a folder with a team of agents, and kill one of them midway."""
    from reach_fabric.cli.demo import run_demo

    finish(run_demo(folder, as_json), as_json)


def run(
    app: AppReference,
    redis: RedisUrl = None,
    ray: RayAddress = None,
    data_dir: DataDir = None,
    env_file: EnvFile = None,
    as_json: AsJson = False,
) -> None:
    """Run an app until Ctrl-C."""
    from reach_fabric.cli.run import serve

    finish(serve(app, redis, ray, data_dir, env_file, as_json), as_json)


_PANELS: dict[str, list[Callable[..., None]]] = {
    "Start": [init, demo, run, doctor, schema],
    "Tasks": [*sending.COMMANDS, *tasks.COMMANDS],
    "People": [answer, route, report],
    "Operations": [*operations.COMMANDS, drill, mcp],
}
_GROUPS = {
    "campaign": (campaign, "People"),
    "tokens": (tokens, "Operations"),
    "review": (review, "Tasks"),
    "people": (people, "People"),
    "channels": (channels, "People"),
}
for panel, commands in _PANELS.items():
    for command in commands:
        cli.command(rich_help_panel=panel)(command)
for name, (group, panel) in _GROUPS.items():
    cli.add_typer(group, name=name, rich_help_panel=panel)


def main() -> None:
    cli()
