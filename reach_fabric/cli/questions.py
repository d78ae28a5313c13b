"""Showing and answering open questions, for `reach answer` and `reach review`."""

from collections.abc import Iterable

from reach_fabric.cli.output import lines_of, out, print_json
from reach_fabric.cli.place import Place
from reach_fabric.fabric.replies.client import OpenQuestion
from reach_fabric.protocols.errors import Rejected
from reach_fabric.protocols.wording import inert


def show_questions(questions: Iterable[OpenQuestion]) -> None:
    for question in questions:
        choices = question.choices and f"Choices: {', '.join(question.choices)}"
        out.print(f"{question.code}  task {question.task_id}  {inert(question.to)}", style="bold")
        for part in filter(None, (question.title, question.text, choices)):
            out.print("\n".join(f"  {line}" for line in lines_of(str(part)).splitlines()))


def _answered(as_json: bool) -> int:
    print_json({"answered": True}) if as_json else out.print("Answered.")
    return 0


async def list_questions(place: Place, person: str, as_json: bool) -> int:
    async with place.open() as fabric:
        questions = await fabric.replies.open(person)
    if as_json:
        print_json(questions)
    elif questions:
        show_questions(questions)
    else:
        out.print("No question is open.")
    return 0


async def answer_code(place: Place, person: str, code: str, words: str, as_json: bool) -> int:
    async with place.open() as fabric:
        await fabric.replies.answer(person, code, words, by_operator=True)
    return _answered(as_json)


async def answer_task(place: Place, task_id: str, words: str, as_json: bool) -> int:
    async with place.open() as fabric:
        task = fabric.task(task_id)
        if question := await fabric.replies.of_task(task_id):
            await fabric.replies.answer(question.to, question.code, words, by_operator=True)
        elif asked := await task.question():
            await task.answer(words, cursor=asked.cursor)
        else:
            status = await task.status()
            cure = " Replay or discard it." if status.under_review else ""
            raise Rejected(f"task {task_id} waits for no answer: its state is {status.state}.{cure}")
    return _answered(as_json)
