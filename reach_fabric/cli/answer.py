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
    from reach_fabric.cli.output import lines_of, out, print_json
    from reach_fabric.cli.place import Place
    from reach_fabric.protocols.address import PERSON

    async def work() -> int:
        async with Place(redis, data_dir, app).open() as fabric:
            replies, person_id = fabric.replies, person.removeprefix(PERSON)
            if code is not None:
                await replies.answer(person_id, code, " ".join(words or ()))
                print_json({"answered": True}) if as_json else out.print("Answered.")
                return 0
            questions = await replies.open(person_id)
        if as_json:
            print_json(questions)
            return 0
        for question in questions:
            choices = question.choices and f"Choices: {', '.join(question.choices)}"
            out.print(f"{question.code}  task {question.task_id}", style="bold")
            for part in filter(None, (question.title, question.text, choices)):
                out.print("\n".join(f"  {line}" for line in lines_of(str(part)).splitlines()))
        if not questions:
            out.print("No question is open.")
        return 0

    finish(work(), as_json)
