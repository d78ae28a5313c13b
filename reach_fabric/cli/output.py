"""Printing, for people and for programs. What users and agents wrote stays text."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import msgspec
import pydantic_core
from rich.console import Console

from reach_fabric.protocols.errors import TaskFailed
from reach_fabric.protocols.wording import inert

out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


def print_json(value: Any, *, indent: int = -1) -> None:
    json = msgspec.json.encode(value, enc_hook=pydantic_core.to_jsonable_python)
    print(msgspec.json.format(json, indent=indent).decode(), flush=True)


def lines_of(text: str) -> str:
    return "\n".join(map(inert, text.split("\n")))


@contextmanager
def progress_bar(what: str, total: int) -> Iterator[Callable[[int], None]]:
    """Gives the function that moves it on. It shows only on a terminal, and is gone afterwards."""
    from rich.progress import MofNCompleteColumn, Progress

    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    # Output that goes to a file or a pipe must not be drawn above the bar instead.
    with Progress(
        *columns, console=err, transient=True, disable=not err.is_terminal, redirect_stdout=out.is_terminal
    ) as bar:
        yield partial(bar.advance, bar.add_task(what, total=total))


def show_error(error: Exception, as_json: bool) -> None:
    if not as_json:
        return err.print(f"error: {lines_of(str(error))}", style="red")
    details = {"reason": error.reason, "causes": error.causes} if isinstance(error, TaskFailed) else {}
    task_id = getattr(error, "task_id", None)
    return print_json({"error": type(error).__name__, "message": str(error), "task_id": task_id, **details})
