"""The commands that send tasks: `reach ask` and `reach send`."""

import sys
from typing import Annotated

import typer

from reach_fabric.cli.common import AppName, AsJson, DataDir, RedisUrl, Timeout, finish

Address = Annotated[
    str, typer.Argument(help="An agent's name, person:ID, channel:NAME, topic:NAME or audience:EXPRESSION.")
]
Payload = Annotated[str | None, typer.Argument(help="JSON, plain text, or - for standard input.")]
Key = Annotated[str | None, typer.Option(help="Tasks with one key run in order.")]
Once = Annotated[str | None, typer.Option(help="Repeating it within a day repeats no work.")]
Priority = Annotated[str | None, typer.Option(help="critical, normal or bulk.")]
Delay = Annotated[float | None, typer.Option(help="Seconds after which the task starts.")]
Deadline = Annotated[float | None, typer.Option(help="Seconds after which the task fails.")]
Conversation = Annotated[str | None, typer.Option(help="Tasks with one conversation share a trace.")]
AsText = Annotated[bool, typer.Option("--text", help="Take the payload as text even if it reads as JSON.")]

_OPTIONS = ("key", "idempotency_key", "priority", "delay", "deadline", "conversation")


def _options(context: typer.Context) -> dict[str, object]:
    return {name: context.params[name] for name in _OPTIONS}


def _read(payload: str | None) -> str | None:
    return sys.stdin.read() if payload == "-" else payload


def ask(
    context: typer.Context,
    address: Address,
    payload: Payload = None,
    key: Key = None,
    idempotency_key: Once = None,
    priority: Priority = None,
    delay: Delay = None,
    deadline: Deadline = None,
    conversation: Conversation = None,
    timeout: Timeout = None,
    text: AsText = False,
    redis: RedisUrl = None,
    data_dir: DataDir = None,
    app: AppName = None,
    as_json: AsJson = False,
) -> None:
    """Send a task, show its progress, and print its result."""
    from reach_fabric.cli.ask import send_and_follow
    from reach_fabric.cli.place import Place

    place = Place(redis, data_dir, app)
    finish(
        send_and_follow(place, address, _read(payload), text, _options(context), timeout, as_json), as_json
    )


def send(
    context: typer.Context,
    address: Address,
    payload: Payload = None,
    lines: Annotated[
        typer.FileText | None,
        typer.Option(
            encoding="utf-8-sig", help="A task for each line of this file, or - for standard input."
        ),
    ] = None,
    key: Key = None,
    idempotency_key: Once = None,
    priority: Priority = None,
    delay: Delay = None,
    deadline: Deadline = None,
    conversation: Conversation = None,
    text: AsText = False,
    redis: RedisUrl = None,
    data_dir: DataDir = None,
    app: AppName = None,
    as_json: AsJson = False,
) -> None:
    """Store a task, or one for each line of a file, and print the ids without waiting."""
    from reach_fabric.cli.place import Place
    from reach_fabric.cli.send import send_lines, send_one

    if lines and payload is not None:
        raise typer.BadParameter("give a payload or --lines, not both")
    place, options = Place(redis, data_dir, app), _options(context)
    if lines:
        finish(send_lines(place, address, lines, text, options, as_json), as_json)
    finish(send_one(place, address, _read(payload), text, options, as_json), as_json)


COMMANDS = ask, send
