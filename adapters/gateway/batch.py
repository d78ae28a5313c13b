"""Many tasks in one request: a line of JSON for each, and a line in answer."""

import asyncio
import codecs
from collections.abc import Mapping

import msgspec

from reach_fabric.adapters.gateway.answers import Problem, Refusal, encode, problem_of, too_fast
from reach_fabric.adapters.gateway.body import require_shallow
from reach_fabric.adapters.gateway.caller import Caller
from reach_fabric.adapters.gateway.submitting import checked, idempotency_key, parse
from reach_fabric.protocols.errors import Rejected

MOST_LINES = 100_000
_AT_ONCE = 256
_STOPPING = "full", "unavailable", "unconfirmed"
"""After these, a later line would wait in vain, or overtake an earlier one of its key."""


class LineAnswer(msgspec.Struct, omit_defaults=True):
    """The id of a line's task, or the error that kept it out."""

    line: int
    id: str | None = None
    error: Problem | None = None


async def submit_batch(caller: Caller, headers: Mapping[bytes, bytes], body: bytes) -> bytes:
    most = min(MOST_LINES, caller.grant.rate or MOST_LINES)
    too_long = Refusal(413, "too_large", f"a batch from this token has at most {most:,} lines")
    # Splitting a body of nothing but line breaks would take many times its size.
    if body.count(b"\n") > 2 * MOST_LINES:
        raise too_long
    numbered = enumerate(body.removeprefix(codecs.BOM_UTF8).split(b"\n"), 1)
    lines = [(number, line) for number, line in numbered if line.strip()]
    if len(lines) > most:
        raise too_long
    if not lines or lines[0][1].lstrip().startswith(b"["):
        raise Rejected("a batch is JSON Lines: one object on each line, with no array around them")
    if (once := idempotency_key(headers)) == "":
        raise Rejected("the Idempotency-Key header is empty")
    # The request has been counted as one.
    if seconds := caller.spend(len(lines) - 1):
        raise too_fast(seconds + 1, f"the token {caller.name} has no room yet for {len(lines):,} more tasks")

    async def submit_line(place: int, number: int, line: bytes) -> LineAnswer:
        try:
            require_shallow(line, caller.fabric._session.limits)
            given = parse(line)
            key = f"{once}/{place}" if once and not given.idempotency_key else None
            return LineAnswer(
                number, (await caller.fabric._submit(checked(caller.fabric, given, key, headers))).id
            )
        except Exception as error:
            return LineAnswer(number, error=problem_of(error)[1])

    answers: list[LineAnswer] = []
    for start in range(0, len(lines), _AT_ONCE):
        part = enumerate(lines[start : start + _AT_ONCE], start + 1)
        answers += await asyncio.gather(*(submit_line(place, *line) for place, line in part))
        if any(answer.error and answer.error.code in _STOPPING for answer in answers[start:]):
            untried = Problem("not_tried", "Redis did not take an earlier line, so this one was not sent")
            answers += (LineAnswer(number, error=untried) for number, _ in lines[len(answers) :])
            break
    return b"".join(encode(answer) + b"\n" for answer in answers)
