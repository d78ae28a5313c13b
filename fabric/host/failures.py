"""What becomes of a task whose handler raised."""

import logging
import math
import random
import time

from pydantic import ValidationError

from reach_fabric.fabric.host.logs import add_log_ids
from reach_fabric.fabric.store.refusals import OverBudget
from reach_fabric.protocols.envelope import Envelope
from reach_fabric.protocols.errors import Cause, ConfigError, Reason, Rejected, TaskFailed
from reach_fabric.protocols.limits import Limits
from reach_fabric.protocols.options import milliseconds
from reach_fabric.protocols.outcomes import Handoff, Outcome, Permanent, Retry
from reach_fabric.protocols.wording import clip, explain

logger = logging.getLogger("reach_fabric")
logger.addFilter(add_log_ids)

_LONGEST_MESSAGE = 2000
_RUNAWAYS = ("budget", "deadlock", "diverged")
"""Another agent would only run away again, so these end a task at once."""
_PERMANENT = (Permanent, ValidationError, Rejected, ConfigError, TaskFailed, OverBudget)
_DELIBERATE = (Handoff, *_PERMANENT, Retry)
_OWN_FAULTS = (ArithmeticError, AssertionError, AttributeError, LookupError, NameError, TypeError, ValueError)


class Decided(Exception):
    """Raised by one of the fabric's own handlers, which has its own rules for what to commit."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome.kind)
        self.outcome = outcome


def backoff(failures: int, limits: Limits) -> float:
    """Full jitter, so that tasks which failed together do not return together."""
    return random.uniform(0, min(limits.max_backoff, limits.backoff * 2 ** min(failures - 1, 32)))


def _causes(task: Envelope, reason: Reason, message: str, permanent: bool) -> list[Cause]:
    return [Cause(task.id, task.to, reason, clip(message, _LONGEST_MESSAGE), permanent)]


def ending(task: Envelope, reason: Reason, message: str) -> Outcome:
    """A failure that skips both retries and the handoff chain."""
    return Outcome("fail", Envelope("failure", causes=_causes(task, reason, message, True)))


def retrying(task: Envelope, message: str, limits: Limits) -> Outcome:
    envelope = Envelope("retry", causes=_causes(task, "error", message, False))
    return Outcome("retry", envelope, pause=math.ceil(backoff(task.attempt, limits) * 1000))


def _telling(error: BaseException) -> BaseException:
    """Of the errors of a task group, the one that says most about the task's way."""
    if not isinstance(error, BaseExceptionGroup):
        return error
    leaves = [_telling(inner) for inner in error.exceptions]
    return next((leaf for kind in _DELIBERATE for leaf in leaves if isinstance(leaf, kind)), leaves[0])


def _message(error: BaseException) -> str:
    if isinstance(error, ValidationError):
        return f"{error.title} is not valid: {explain(error)}"
    try:
        text = str(error)
    except Exception:
        text = ""
    if text and isinstance(error, _DELIBERATE):
        return text
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def outcome_of(error: BaseException, task: Envelope, limits: Limits) -> Outcome:
    error = _telling(error)
    if isinstance(error, Decided):
        return error.outcome
    if isinstance(error, Retry):
        try:
            span, instant = milliseconds("Retry(after=)", error.after)
        except Rejected as bad:
            return outcome_of(bad, task, limits)
        pause = span if instant is None else instant - round(time.time() * 1000)
        return Outcome(
            "defer", Envelope("retry", text=clip(str(error), _LONGEST_MESSAGE) or "put off"), pause=pause
        )
    if isinstance(error, Handoff):
        causes = _causes(task, "error", str(error.reason), True)
        return Outcome("hand_off", Envelope("handoff", to=clip(error.to, limits.key), causes=causes))
    if isinstance(error, OverBudget):
        return ending(task, "budget", str(error))
    if isinstance(error, TaskFailed):
        return _after_subtask(error, task)
    if isinstance(error, _PERMANENT):
        causes = _causes(task, "error", _message(error), True)
        earlier = error.__cause__.causes if isinstance(error.__cause__, TaskFailed) else []
        logger.info("%s gave up task %s: %s", task.to, task.id, causes[0].message)
        return Outcome("give_up", Envelope("failure", causes=causes + earlier))

    outcome = retrying(task, _message(error), limits)
    outcome.own_fault = isinstance(error, _OWN_FAULTS)
    logger.warning(
        "attempt %d of task %s failed at %s: %s",
        *(task.attempt, task.id, task.to, clip(_message(error), _LONGEST_MESSAGE)),
        exc_info=error,
    )
    return outcome


def _after_subtask(error: TaskFailed, task: Envelope) -> Outcome:
    cause = error.causes[0]
    if error.reason in _RUNAWAYS:
        outcome = ending(task, error.reason, cause.message)
    else:
        message = f"its subtask at {cause.address} failed: {cause.message}"
        outcome = Outcome("give_up", Envelope("failure", causes=_causes(task, "error", message, True)))
    if outcome.envelope and outcome.envelope.causes and error.task_id != task.id:
        outcome.envelope.causes += error.causes
    return outcome
