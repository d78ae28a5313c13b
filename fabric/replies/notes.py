"""What a person is told when their reply did nothing."""

from collections.abc import Sequence

from reach_fabric.fabric.replies.answering import WHAT_BECAME, choices_of
from reach_fabric.fabric.store.questions import Closing, QuestionRecord

_LISTED = 5

NO_SUCH_CODE = "None of your questions has that code, so nothing was done."


def late(question: QuestionRecord, how: Closing) -> str:
    return f'"{question.gist}" {WHAT_BECAME[how]}, so your reply changed nothing.'


def ask_again(question: QuestionRecord, problem: str) -> str:
    return f'{problem}\nTo answer "{question.gist}", reply again with #{question.code}.'


def which(candidates: Sequence[QuestionRecord]) -> str:
    lines = ["To be sure which question you mean, please reply with its code and your answer."]
    for question in candidates[:_LISTED]:
        state = (
            WHAT_BECAME[question.closed] if question.closed else " / ".join(choices_of(question)[:_LISTED])
        )
        lines.append(f"#{question.code} {question.gist}" + (f" ({state})" if state else ""))
    return "\n".join(lines)
