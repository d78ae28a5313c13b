"""The script's refusals, as the errors that users see."""

import asyncio
from typing import Any

from reach_fabric.fabric.store.batches import Outage
from reach_fabric.fabric.store.link import Link
from reach_fabric.protocols.address import AUDIENCE, PERSON, SYSTEM, TOPIC
from reach_fabric.protocols.errors import ReachError, Rejected, TaskGone
from reach_fabric.protocols.wording import clip, suggest


class OverBudget(ReachError):
    """A tree has reached one of its limits."""


_MESSAGES = {
    "unknown": "nothing has the address {!r}",
    "needs_key": "{} keeps state, so it needs a key: pass key=...",
    "stateless": "{} keeps no state",
    "conflict": "this idempotency key was already used for a different request (task {})",
    "full": "Redis is nearly full ({}), so new work is refused until accepted work has drained. "
    "Discard reviewed failures, or give Redis more memory.",
    "stopping": "the last handler of task {} still has its key; try again when it has stopped",
    "no_queue": "{!r} is not an agent, a channel or the router",
    "format": "this app was stored in format {}, by another version of reach-fabric. Upgrade this one.",
    "unsubscribes": "a person has at most {} unsubscribes. Unsubscribe them from a whole channel instead.",
    "no_channels": "the app has no channel on which to reach an audience",
    "no_app": "no app of this name is deployed on this Redis",
}


def is_trouble(verdict: Any) -> bool:
    return isinstance(verdict, Outage) or (isinstance(verdict, dict) and "refused" in verdict)


async def error_for(verdict: Any, link: Link) -> BaseException:
    if isinstance(verdict, Outage):
        return Rejected(verdict.message, "unavailable")
    code, detail = verdict["refused"], verdict.get("detail", "")
    if code in ("unknown", "no_queue"):
        names = await link.call(("names", detail))
        known = [name for name in names if not name.startswith(SYSTEM)] if isinstance(names, list) else []
        if code == "no_queue":
            known = [name for name in known if not name.startswith((PERSON, TOPIC))]
        return Rejected(f"{_MESSAGES[code].format(clip(detail, 100))}. {suggest(detail, known)}", "unknown")
    if code == "unknown_tag":
        from reach_fabric.fabric.audiences.expression import parse

        tags = await link.call(("some_tags",))
        return parse(detail[0].removeprefix(AUDIENCE)).unknown_tag(
            detail[1], tags if isinstance(tags, list) else ()
        )
    if code == "gone":
        return TaskGone(detail)
    if code == "closed":
        return ReachError(f"the fabric was closed while it waited for task {detail}, which goes on")
    if code == "budget":
        return OverBudget(detail)
    if code == "fenced":
        return asyncio.CancelledError("this handler no longer holds its task")
    if code in _MESSAGES:
        return Rejected(_MESSAGES[code].format(detail), code)
    return ReachError(f"an operation failed inside Redis: {detail}")
