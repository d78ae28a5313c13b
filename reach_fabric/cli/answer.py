"""`reach answer`."""

from typing import Annotated

import typer

from reach_fabric.cli.common import AppName, AsJson, DataDir, RedisUrl, finish


def answer(
    person: Annotated[str, typer.Argument(help="The id of the person who was asked.")],
    code: Annotated[str | None, typer.Argument(help="Without it, their open questions are listed.")] = None,
    words: Annotated[
        list[str] | None, typer.Argument(help="A choice, text or JSON; or retry, or fail.")
    ] = None,
    redis: RedisUrl = None,
    app: AppName = None,
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """List a person's open questions, or answer one for them."""
    from reach_fabric.cli.place import Place
    from reach_fabric.cli.questions import answer_code, list_questions

    place = Place(redis, data_dir, app)
    if code is None:
        finish(list_questions(place, person, as_json), as_json)
    else:
        finish(answer_code(place, person, code, " ".join(words or ()), as_json), as_json)
