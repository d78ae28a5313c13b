"""The options of `ask`, `submit` and `tell`, checked and written into an envelope."""

import math
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any, TypedDict, get_args

from reach_fabric.protocols.address import CHANNEL, PERSON, split_reply
from reach_fabric.protocols.envelope import Budget, Envelope, Priority, Terms
from reach_fabric.protocols.errors import Rejected
from reach_fabric.protocols.limits import Limits
from reach_fabric.protocols.wording import suggest

When = float | timedelta | datetime
"""Seconds from now, a `timedelta` from now, or an instant."""

_CENTURY = 100 * 365 * 86400
_PRIORITIES = get_args(Priority)


class Options(TypedDict, total=False):
    key: str | None
    """Tasks with the same address and key run in order, one at a time."""
    idempotency_key: str | None
    priority: Priority | None
    delay: When | None
    deadline: When | None
    conversation: str | None
    budget: float | Budget | None
    """For a new tree. A number limits `ctx.spend`."""
    detach: bool
    """In a handler: start a new tree that outlives this task."""
    progress_to: str | None
    """A person or a channel that is sent the task's progress notes."""


_NAMES = frozenset(Options.__annotations__)


def check_text(name: str, value: object, limits: Limits) -> str:
    if not isinstance(value, str) or not value:
        shown = "empty" if value == "" else type(value).__name__
        raise Rejected(f"{name} must be a non-empty string, not {shown}")
    try:
        size = len(value.encode())
    except UnicodeEncodeError:
        raise Rejected(f"{name} is not valid Unicode") from None
    if size > limits.key:
        raise Rejected(f"{name} is {size:,} bytes, over the limit of {limits.key:,} (limits.key)")
    return value


def check_follower(name: str, address: object, limits: Limits) -> tuple[str, str | None]:
    """Whom progress is forwarded to and, for a reply address, on which channel."""
    text = check_text(name, address, limits)
    if not text.startswith((PERSON, CHANNEL)):
        raise Rejected(f"{name} must be person:ID or channel:NAME, not {text!r}")
    return split_reply(text)


def check_amount(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 2**53:
        raise Rejected(f"{name} must be a finite number, 0 or more, not {value!r}")
    return value


def check_count(name: str, value: object, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not 1 <= value <= most:
        raise Rejected(f"{name} must be a whole number from 1 to {most:,}, not {value!r}")
    return value


def milliseconds(name: str, when: object) -> tuple[int | None, int | None]:
    """`when` as (a span from now, an instant), of which one is None."""
    if isinstance(when, datetime):
        return None, math.ceil(when.timestamp() * 1000)
    seconds = when.total_seconds() if isinstance(when, timedelta) else when
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not abs(seconds) <= _CENTURY:
        raise Rejected(f"{name} must be seconds, a timedelta or a datetime within a century, not {when!r}")
    return max(math.ceil(seconds * 1000), 0), None


def _budget(value: object) -> Budget:
    budget = value if isinstance(value, Budget) else Budget(spend=check_amount("budget", value))
    for name in ("spend", "hops", "tasks"):
        if getattr(budget, name) is not None:
            check_amount(f"budget.{name}", getattr(budget, name))
    return budget


def terms_of(envelope: Envelope) -> Terms:
    if envelope.terms is None:
        envelope.terms = Terms()
    return envelope.terms


def apply_options(envelope: Envelope, options: Mapping[str, Any], limits: Limits) -> None:
    for name, value in options.items():
        if name not in _NAMES:
            raise Rejected(f"unknown option {name!r}. {suggest(name, _NAMES)}")
        if value is None:
            continue
        if name == "key":
            envelope.key = check_text(name, value, limits)
        elif name == "idempotency_key":
            check_text(name, value, limits)
        elif name == "conversation":
            envelope.conversation = check_text(name, value, limits)
        elif name == "priority":
            if value not in _PRIORITIES:
                raise Rejected(f"priority must be one of {', '.join(_PRIORITIES)}, not {value!r}")
            envelope.priority = value
        else:
            terms = terms_of(envelope)
            if name == "delay":
                terms.delay, terms.due = milliseconds(name, value)
            elif name == "deadline":
                terms.lifetime, terms.deadline = milliseconds(name, value)
            elif name == "progress_to":
                terms.progress_to, terms.progress_via = check_follower(name, value, limits)
            elif name == "budget":
                terms.budget = _budget(value)
            else:
                terms.detach = bool(value)
