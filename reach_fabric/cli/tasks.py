"""The commands that look at tasks and end them."""

from typing import Annotated

import typer

from reach_fabric.cli.common import AppName, AsJson, DataDir, RedisUrl, Timeout, finish

TaskId = Annotated[str, typer.Argument(help="A task's id.")]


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


def top(
    every: Annotated[float, typer.Option(min=0.1, help="Seconds between looks.")] = 1,
    count: Annotated[int | None, typer.Option(min=1, help="Stop after this many.")] = None,
    redis: RedisUrl = None,
    data_dir: DataDir = None,
    app: AppName = None,
    as_json: AsJson = False,
) -> None:
    """Watch the agents and channels at work, until Ctrl-C."""
    from reach_fabric.cli.place import Place
    from reach_fabric.cli.top import watch

    finish(watch(Place(redis, data_dir, app), every, count, as_json), as_json)


def tasks(
    address: Annotated[str | None, typer.Argument(help="Where they were sent, or are now.")] = None,
    state: Annotated[
        str | None,
        typer.Option(help="open, scheduled, queued, running, waiting, retrying, done, failed or cancelled."),
    ] = None,
    key: Annotated[str | None, typer.Option(help="Only with this key.")] = None,
    conversation: Annotated[str | None, typer.Option(help="Only in this conversation.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="How many to show.")] = 20,
    redis: RedisUrl = None,
    data_dir: DataDir = None,
    app: AppName = None,
    as_json: AsJson = False,
) -> None:
    """List tasks without their subtasks: the unfinished first, and the newest first."""
    from reach_fabric.cli.listing import list_tasks
    from reach_fabric.cli.place import Place

    wanted = {"address": address, "state": state and state.lower(), "key": key, "conversation": conversation}
    finish(list_tasks(Place(redis, data_dir, app), wanted, limit, as_json), as_json)


def tail(
    task: TaskId,
    tree: Annotated[bool, typer.Option(help="With the events of its subtasks.")] = True,
    after: Annotated[int | None, typer.Option(min=0, help="Go on from an event's cursor.")] = None,
    timeout: Timeout = None,
    redis: RedisUrl = None,
    data_dir: DataDir = None,
    app: AppName = None,
    as_json: AsJson = False,
) -> None:
    """Print a task's events, past and to come, until it ends."""
    from reach_fabric.cli.place import Place
    from reach_fabric.cli.tail import print_events

    finish(print_events(Place(redis, data_dir, app), task, tree, after, timeout, as_json), as_json)


def trace(
    task: TaskId,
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


def cancel(
    ids: Annotated[list[str], typer.Argument(metavar="TASK...", help="Their ids.")],
    redis: RedisUrl = None,
    data_dir: DataDir = None,
    app: AppName = None,
    as_json: AsJson = False,
) -> None:
    """End tasks, and the subtasks that are bound to them."""
    from reach_fabric.cli.changes import CANCEL, change
    from reach_fabric.cli.place import Place

    finish(change(Place(redis, data_dir, app), CANCEL, ids, as_json), as_json)


COMMANDS = tasks, tail, status, trace, top, cancel
