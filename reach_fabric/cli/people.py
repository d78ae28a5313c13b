"""`reach people`: the directory, for whoever runs the app."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from reach_fabric.cli.common import AppName, AsJson, DataDir, RedisUrl, finish

if TYPE_CHECKING:
    from reach_fabric.fabric.people.client import People

people = typer.Typer(help="Import, show, unsubscribe, export and erase people.", no_args_is_help=True)

PersonId = Annotated[str, typer.Argument(metavar="ID")]
_Work = Callable[["People"], Awaitable[tuple[Any, str | None]]]
"""Gives its result, and how to say it to a reader."""


def _run(work: _Work, redis: str | None, data_dir: Path | None, app: str | None, as_json: bool) -> None:
    from reach_fabric.cli.output import lines_of, out, print_json
    from reach_fabric.cli.place import Place

    async def run() -> int:
        async with Place(redis, data_dir, app).open(even_if_stopped=True) as fabric:
            result, text = await work(fabric.people)
        if as_json or text is None:
            print_json(result, indent=-1 if as_json else 2)
        else:
            out.print(lines_of(text))
        return 0

    finish(run(), as_json)


@people.command("import")
def import_file(
    file: Annotated[Path, typer.Argument(help="CSV or JSON Lines.")],
    columns: Annotated[
        list[str] | None,
        typer.Option("--column", metavar="NAME=FIELD", help="Rename a column, or with NAME= leave it out."),
    ] = None,
    skip_bad: Annotated[bool, typer.Option("--skip-bad", help="Import the good rows.")] = False,
    check_only: Annotated[bool, typer.Option("--check-only", help="Change nothing.")] = False,
    encoding: Annotated[str, typer.Option(help="Such as cp1252 or utf-16.")] = "utf-8-sig",
    date_order: Annotated[
        Literal["dmy", "mdy"] | None, typer.Option(help="How to read a date such as 03/04/2026.")
    ] = None,
    redis: RedisUrl = None,
    data_dir: DataDir = None,
    app: AppName = None,
    as_json: AsJson = False,
) -> None:
    """Add or update everyone in a file. One bad row stops it before anything is written."""
    pairs = [column.rpartition("=") for column in columns or ()]
    if not all(name for name, _, _ in pairs):
        raise typer.BadParameter("write NAME=FIELD, or NAME= to leave a column out", param_hint="--column")
    renamed = {name: field or None for name, _, field in pairs}

    async def work(directory: "People") -> tuple[Any, str]:
        report = await directory.import_file(
            file,
            columns=renamed,
            skip_bad=skip_bad,
            check_only=check_only,
            encoding=encoding,
            date_order=date_order,
        )
        lines = [f"line {problem.line}: {problem.message}" for problem in report.problems]
        lines += [f"The column {name!r} is no field, and was ignored." for name in report.ignored]
        counts = f"{report.added:,} added, {report.updated:,} updated, {report.unchanged:,} unchanged"
        lines.append(f"{'It would be: ' * check_only}{counts}, {len(report.problems):,} left out.")
        return report, "\n".join(lines)

    _run(work, redis, data_dir, app, as_json)


@people.command()
def show(
    who: Annotated[str, typer.Argument(help="An id, an email address, a phone number or KIND:value.")],
    redis: RedisUrl = None,
    data_dir: DataDir = None,
    app: AppName = None,
    as_json: AsJson = False,
) -> None:
    """Show a person and their history."""
    from reach_fabric.protocols.errors import Rejected

    async def work(directory: "People") -> tuple[Any, None]:
        person = None if "/" in who else await directory.get(who.removeprefix("person:"))
        if not person and not who.startswith("person:") and any(sign in who for sign in ":@+"):
            person = await directory.find(who)
            if not person:
                raise Rejected(f"nobody has the alias {who!r}")
        history = await directory.history(person.id if person else who.removeprefix("person:"))
        return {"person": person, "history": history}, None

    _run(work, redis, data_dir, app, as_json)


@people.command()
def unsubscribe(
    person: PersonId,
    channel: Annotated[str | None, typer.Option(help="A channel, email or phone. Default: all.")] = None,
    intent: Annotated[str | None, typer.Option(help="Default: all.")] = None,
    reason: Annotated[str, typer.Option(help="For their history.")] = "",
    undo: Annotated[bool, typer.Option("--undo", help="Take this same unsubscribe back.")] = False,
    redis: RedisUrl = None,
    data_dir: DataDir = None,
    app: AppName = None,
    as_json: AsJson = False,
) -> None:
    """Send a person nothing more, or nothing more on a channel or of an intent."""

    async def work(directory: "People") -> tuple[Any, str]:
        change = directory.resubscribe if undo else directory.unsubscribe
        changed = await change(person, channel, intent, reason=reason)
        return {"changed": changed}, "Done." if changed else "It was so already."

    _run(work, redis, data_dir, app, as_json)


@people.command()
def export(
    person: PersonId,
    redis: RedisUrl = None,
    data_dir: DataDir = None,
    app: AppName = None,
    as_json: AsJson = False,
) -> None:
    """Print all that is stored about a person, as JSON."""

    async def work(directory: "People") -> tuple[Any, None]:
        return await directory.export(person), None

    _run(work, redis, data_dir, app, as_json)


@people.command()
def erase(
    ids: Annotated[list[str], typer.Argument(metavar="ID...")],
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    redis: RedisUrl = None,
    data_dir: DataDir = None,
    app: AppName = None,
    as_json: AsJson = False,
) -> None:
    """Delete all that is stored about these people, and cancel their open messages."""
    if not yes:
        typer.confirm("This cannot be undone. Go on?", abort=True, err=True)

    async def work(directory: "People") -> tuple[Any, str]:
        messages = await directory.erase(*ids)
        return {"erased": ids, "messages": messages}, f"Erased, with {messages:,} message(s)."

    _run(work, redis, data_dir, app, as_json)
