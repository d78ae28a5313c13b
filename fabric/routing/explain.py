"""What the router would do with a message now, without doing it."""

from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel
from pydantic_core import from_json

from reach_fabric.fabric.client.fabric import Fabric
from reach_fabric.fabric.content.origin import for_person
from reach_fabric.fabric.routing.case import Case, Cases, goal_name
from reach_fabric.fabric.routing.decide import Drop, Hold, HurryAhead, Send, decide
from reach_fabric.fabric.routing.learning import estimates_for, group_of
from reach_fabric.fabric.routing.words import blocked_word
from reach_fabric.fabric.store.refusals import error_for
from reach_fabric.protocols.address import PERSON
from reach_fabric.protocols.content import parse_message
from reach_fabric.protocols.errors import Rejected


class Candidate(BaseModel, frozen=True):
    channel: str
    score: float | None = None
    parts: dict[str, float] = {}
    """What the score is the sum of."""
    barred_by: str | None = None
    reason: str | None = None
    """Why it is barred, or why it would cut the message."""


class Response(BaseModel, frozen=True):
    """How the person responds on one channel. The counts are faded by age."""

    channel: str
    sent: float
    opened: float
    group_rate: float | None
    rate: float | None
    """The share that they are expected to open. None where no open can be reported."""


class GoalProgress(BaseModel, frozen=True):
    name: str
    messages: float
    open_rate: float | None
    """So far."""
    expected_open_rate: float | None
    """With the opens that are yet to come."""
    cost: float | None
    """Of a message, on average."""


class Explanation(BaseModel, frozen=True):
    person: str
    outcome: Literal["send", "hold", "drop", "fail"]
    rule: str
    reason: str
    channel: str | None = None
    whole_on: str | None = None
    until: datetime | None = None
    """For a hold, when the router would look again."""
    canaries: tuple[str, ...] = ()
    candidates: tuple[Candidate, ...] = ()
    """The best first."""
    arm: str | None = None
    group: str | None = None
    responses: tuple[Response, ...] = ()
    goal: GoalProgress | None = None


def _responses(case: Case, channels: list[str]) -> list[Response]:
    """Empty unless there is something to learn."""
    estimates = estimates_for(case, channels)
    learns = case.settings.policy.learning.enabled and len(case.person.addresses) > 1
    if not ((learns or case.delivery.message.goal) and any(found.is_known for found in estimates.values())):
        return []
    return [
        Response(
            channel=channel,
            sent=round(found.own.sent, 2),
            opened=round(found.own.opened, 2),
            group_rate=round(found.group_rate, 3) if found.is_known else None,
            rate=round(found.rate, 3) if found.is_known else None,
        )
        for channel, found in estimates.items()
    ]


def _progress(case: Case) -> GoalProgress | None:
    name, tally = goal_name(case.delivery.message), case.view.tally
    if name is None:
        return None
    return GoalProgress(
        name=name,
        messages=round(tally.messages, 2),
        open_rate=tally.opened / tally.watched if tally.watched else None,
        expected_open_rate=(tally.opened + tally.expected) / tally.watched if tally.watched else None,
        cost=tally.spent / tally.messages if tally.messages else None,
    )


async def explain(fabric: Fabric, address: str, payload: object, priority: str = "normal") -> Explanation:
    """Gates are not asked, since asking one may do something. Raises `Rejected` as `submit` would."""
    session, envelope = fabric._session, fabric._request(address, payload, {"priority": priority}).envelope
    if not envelope.to.startswith(PERSON):
        raise Rejected("only mail to a person is routed: give person:ID")
    person_id = envelope.to.removeprefix(PERSON)
    message = for_person(parse_message(from_json(envelope.body or "null")), person_id)
    case = await Cases().open(
        session, None, person_id, message, envelope.priority or "normal", envelope.via, None, {"id": "0" * 32}
    )
    if case is None:
        raise await error_for({"refused": "unknown", "detail": envelope.to}, session.store.link)
    if word := blocked_word(case.settings.policy, message):
        reason = f"it has the blocked word {word!r}"
        return Explanation(person=person_id, outcome="fail", rule="blocked_words", reason=reason)
    step = decide(case, explains=True)
    candidates = [
        Candidate(channel=option.channel, barred_by=option.bar.rule, reason=option.bar.reason)
        if option.bar
        else Candidate(
            channel=option.channel,
            score=round(option.score, 3),
            parts={name: round(part, 3) + 0 for name, part in option.parts.items()},
            reason=option.cuts,
        )
        for option in step.options
    ]
    outcomes: dict[type, Literal["send", "hold", "drop"]] = {
        Send: "send",
        Hold: "hold",
        HurryAhead: "hold",
        Drop: "drop",
    }
    return Explanation(
        person=person_id,
        outcome=outcomes.get(type(step), "fail"),
        rule=step.note.rule,
        reason=step.note.reason,
        channel=step.note.channel,
        whole_on=step.whole_on if isinstance(step, Send) else None,
        until=datetime.fromtimestamp(step.due / 1000, UTC) if isinstance(step, Hold) and step.due else None,
        canaries=case.cohort.canaries,
        candidates=tuple(candidates),
        arm=case.cohort.arm,
        group=group_of(case),
        responses=tuple(_responses(case, [option.channel for option in step.options])),
        goal=_progress(case),
    )
