"""What follows each kind of failed send. Pure functions."""

import math
import random

from reach_fabric.fabric.host.failures import backoff
from reach_fabric.fabric.store.sends import Setback
from reach_fabric.protocols.channel import ChannelSettings, SendFailed
from reach_fabric.protocols.envelope import Envelope
from reach_fabric.protocols.errors import Cause
from reach_fabric.protocols.limits import Limits
from reach_fabric.protocols.outcomes import Outcome

FINAL = frozenset({"permanent", "refused", "review"})
JITTER = 0.2

# By name, so that httpx, requests and aiohttp need not be imported.
_CUT_OFF = frozenset(
    {
        *("TimeoutError", "ConnectionResetError", "ConnectionAbortedError", "BrokenPipeError"),
        *("IncompleteReadError", "RemoteDisconnected", "ServerDisconnectedError"),
        *("ReadTimeout", "WriteTimeout", "ReadError", "WriteError", "RemoteProtocolError"),
    }
)


def classified(error: Exception) -> SendFailed:
    """An adapter's stray exception is transient, unless it shows an exchange that was cut off."""
    if isinstance(error, SendFailed):
        return error
    was_cut_off = any(ancestor.__name__ in _CUT_OFF for ancestor in type(error).__mro__)
    return SendFailed("unknown" if was_cut_off else "transient", f"{type(error).__name__}: {error}")


def pause_after(failures: int, settings: ChannelSettings, limits: Limits) -> float:
    if not settings.retry:
        return backoff(failures, limits)
    return settings.retry[min(failures, len(settings.retry)) - 1] * random.uniform(1 - JITTER, 1 + JITTER)


def _failure(task: Envelope, failure: SendFailed, outage: int = 0) -> Envelope:
    message, is_final = f"{failure.kind}: {failure}", failure.kind in FINAL
    cause = Cause(task.id, task.to, "error", message, is_final, failure.kind, outage / 1000 or None)
    return Envelope("retry", causes=[cause])


def giving_up(task: Envelope, failure: SendFailed, outage: int = 0) -> Outcome:
    """This says nothing about the channel's health, so its breaker does not count it."""
    return Outcome("give_up", _failure(task, failure, outage))


def retrying(task: Envelope, failure: SendFailed, setback: Setback, pause: float, is_last: bool) -> Outcome:
    envelope = _failure(task, failure, setback.outage)
    return Outcome("retry", envelope, pause=math.ceil(pause * 1000), is_last=is_last)


def waiting(why: str, pause: float = 0) -> Outcome:
    """It spends no attempt. The store holds the channel's whole queue for as long as its limits say."""
    return Outcome("defer", Envelope("retry", text=f"throttled: {why}"), pause=math.ceil(pause * 1000))
