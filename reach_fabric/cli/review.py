"""`reach review`."""

from typing import Annotated

import typer

from reach_fabric.cli.common import AppName, AsJson, DataDir, RedisUrl, finish

review = typer.Typer(help="Failures that are kept, and tasks that were handed to a person.")

Ids = Annotated[list[str] | None, typer.Argument(metavar="[TASK...]", help="Their ids.")]
Every = Annotated[bool, typer.Option("--all", help="Every failure under review.")]


@review.callback(invoke_without_command=True)
def _list_by_default(
    context: typer.Context,
    redis: RedisUrl = None,
    data_dir: DataDir = None,
    app: AppName = None,
    as_json: AsJson = False,
) -> None:
    if not context.invoked_subcommand:
        list_review(redis=redis, data_dir=data_dir, app=app, as_json=as_json)
    if redis or data_dir or app or as_json:
        raise typer.BadParameter(f"put the options after `{context.invoked_subcommand}`")


@review.command("list")
def list_review(
    limit: Annotated[int, typer.Option(min=1, max=1000, help="How many of each to show.")] = 20,
    skip: Annotated[int, typer.Option(min=0, help="How many of the oldest to leave out.")] = 0,
    redis: RedisUrl = None,
    data_dir: DataDir = None,
    app: AppName = None,
    as_json: AsJson = False,
) -> None:
    """List them, oldest first."""
    import asyncio

    from reach_fabric.cli.listing import show_tasks
    from reach_fabric.cli.output import out, print_json
    from reach_fabric.cli.place import Place
    from reach_fabric.cli.questions import show_questions

    async def work() -> int:
        async with Place(redis, data_dir, app).open(even_if_stopped=True) as fabric:
            handed, total = await fabric.replies.handed(limit, skip), (await fabric.overview()).review
            failures = await asyncio.gather(*(task.status() for task in await fabric.review(limit, skip)))
        if as_json:
            print_json({"handed": handed, "failures": failures, "total_failures": total})
            return 0
        if handed:
            out.print("Handed to a person. Answer with `reach review answer TASK WORDS`.\n")
            show_questions(handed)
            out.print()
        if failures:
            show_tasks(failures)
        out.print(f"Failures under review: {total:,}")
        return 0

    finish(work(), as_json)


@review.command()
def answer(
    task: Annotated[str, typer.Argument(help="The id of a task that waits for a person.")],
    words: Annotated[list[str], typer.Argument(help="Its result, as text or JSON; or retry, or fail.")],
    redis: RedisUrl = None,
    data_dir: DataDir = None,
    app: AppName = None,
    as_json: AsJson = False,
) -> None:
    """Answer for the person whom a task waits for, or answer what it asks its caller."""
    from reach_fabric.cli.place import Place
    from reach_fabric.cli.questions import answer_task

    finish(answer_task(Place(redis, data_dir, app), task, " ".join(words), as_json), as_json)


def _chosen(ids: list[str] | None, every: bool) -> list[str] | None:
    if bool(ids) == every:
        raise typer.BadParameter("name tasks, or pass --all")
    return ids or None


@review.command()
def replay(
    ids: Ids = None,
    every: Every = False,
    redis: RedisUrl = None,
    data_dir: DataDir = None,
    app: AppName = None,
    as_json: AsJson = False,
) -> None:
    """Run failures again, keeping their finished work."""
    from reach_fabric.cli.changes import REPLAY, change
    from reach_fabric.cli.place import Place

    finish(change(Place(redis, data_dir, app), REPLAY, _chosen(ids, every), as_json), as_json)


@review.command()
def discard(
    ids: Ids = None,
    every: Every = False,
    redis: RedisUrl = None,
    data_dir: DataDir = None,
    app: AppName = None,
    as_json: AsJson = False,
) -> None:
    """End the review of failures, so that they can be trimmed."""
    from reach_fabric.cli.changes import DISCARD, change
    from reach_fabric.cli.place import Place

    finish(change(Place(redis, data_dir, app), DISCARD, _chosen(ids, every), as_json), as_json)
