"""The commands. Each imports what it needs when it runs, so that `--help` is quick."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from reach_fabric.cli import operations
from reach_fabric.cli.answer import answer
from reach_fabric.cli.channels import channels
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
from reach_fabric.cli.doctor import doctor
from reach_fabric.cli.drill import drill
from reach_fabric.cli.people import people
from reach_fabric.cli.route import route

cli = typer.Typer(
    help="Durable mailboxes for AI agents and the people they work for.",
    no_args_is_help=True,
    add_completion=False,
    # A traceback's local variables can hold secrets.
    pretty_exceptions_enable=False,
)


@cli.command()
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


@cli.command()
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


@cli.command()
def ask(
    address: Annotated[str, typer.Argument(help="An agent's name, person:ID, channel:NAME or topic:NAME.")],
    payload: Annotated[str | None, typer.Argument(help="JSON, plain text, or - for standard input.")] = None,
    key: Annotated[str | None, typer.Option(help="Tasks with one key run in order.")] = None,
    idempotency_key: Annotated[
        str | None, typer.Option(help="Repeating it within a day repeats no work.")
    ] = None,
    priority: Annotated[str | None, typer.Option(help="critical, normal or bulk.")] = None,
    deadline: Annotated[float | None, typer.Option(help="Seconds after which the task fails.")] = None,
    timeout: Annotated[float | None, typer.Option(help="Seconds after which to stop waiting.")] = None,
    text: Annotated[
        bool, typer.Option("--text", help="Take the payload as text even if it reads as JSON.")
    ] = False,
    redis: RedisUrl = None,
    data_dir: DataDir = None,
    app: AppName = None,
    as_json: AsJson = False,
) -> None:
    """Send a task, show its progress, and print its result."""
    from reach_fabric.cli.ask import send_and_follow
    from reach_fabric.cli.place import Place

    given = sys.stdin.read() if payload == "-" else payload
    options = {"key": key, "idempotency_key": idempotency_key, "priority": priority, "deadline": deadline}
    finish(
        send_and_follow(Place(redis, data_dir, app), address, given, text, options, timeout, as_json), as_json
    )


@cli.command()
def status(
    task: Annotated[str | None, typer.Argument(help="A task's id. Default: the whole app.")] = None,
    redis: RedisUrl = None,
    data_dir: DataDir = None,
    app: AppName = None,
    as_json: AsJson = False,
) -> None:
    """Show the agents and channels with their backlog, or what one task waits for."""
    from reach_fabric.cli.place import Place
    from reach_fabric.cli.status import show_status

    finish(show_status(Place(redis, data_dir, app), task, as_json), as_json)


@cli.command()
def trace(
    task: Annotated[str, typer.Argument(help="A task's id.")],
    everything: Annotated[
        bool, typer.Option("--all", help="Do not fold subtasks that simply succeeded.")
    ] = False,
    redis: RedisUrl = None,
    data_dir: DataDir = None,
    app: AppName = None,
    as_json: AsJson = False,
) -> None:
    """Show a task's tree, with times, retries and handoffs."""
    from reach_fabric.cli.place import Place
    from reach_fabric.cli.trace import show_trace

    finish(show_trace(Place(redis, data_dir, app), task, everything, as_json), as_json)


for command in (*operations.COMMANDS, answer, route, doctor, drill):
    cli.command()(command)
cli.add_typer(channels, name="channels")
cli.add_typer(people, name="people")


def main() -> None:
    cli()
