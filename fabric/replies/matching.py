"""Which question a person's words answer, if any. Pure functions."""

from dataclasses import dataclass

from reach_fabric.fabric.replies.reading import Typed
from reach_fabric.fabric.store.questions import QuestionRecord, Survey


@dataclass(frozen=True)
class Named:
    """By its code, its thread or the quoted original."""

    question: QuestionRecord
    words: str


@dataclass(frozen=True)
class Unnamed:
    candidates: list[QuestionRecord]
    """The questions that they may have in mind, the open ones first."""
    is_sure: bool = False
    """If the words are an answer at all, they are one to the only candidate."""


def _distinct(questions: list[QuestionRecord]) -> list[QuestionRecord]:
    return list({question.id: question for question in questions}.values())


def match(typed: Typed, survey: Survey, channel: str, in_a_thread: bool) -> Named | Unnamed:
    coded = _distinct(survey.codes)
    pointed = [survey.pointed] if survey.pointed else []
    # A thread says more than what is quoted in it, but a code that contradicts it is a reason to ask.
    named = _distinct(coded + pointed) or _distinct(survey.quoted_codes)
    has_stray_code = typed.has_marked_code and not coded
    if len(named) == 1 and not has_stray_code:
        return Named(named[0], typed.without(named[0].code))
    if named:
        return Unnamed(named)

    asked_here = [question for question in survey.recent if question.on(channel)]
    still_open = [question for question in asked_here if not question.closed]
    candidates = still_open + [question for question in asked_here if _lingers(question)]
    points_elsewhere = in_a_thread or has_stray_code or bool(typed.quoted_codes)
    if len(candidates) != 1 or survey.has_more or points_elsewhere:
        return Unnamed(candidates)
    (only,), seen = candidates, candidates[0].on(channel)
    is_latest = seen is not None and seen.sent is not None and not seen.followed
    # A second "yes" to a question that was open at the same time must not answer this one.
    overlapped = any(other is not only and other.closed_at > only.asked for other in asked_here)
    return Unnamed(candidates, is_sure=is_latest and not only.talked and not overlapped)


def _lingers(question: QuestionRecord) -> bool:
    """It is over, but they may not know."""
    return question.closed not in (None, "answered") and not question.talked
