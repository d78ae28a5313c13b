"""What the fabric's own handlers can do beyond `Context`: leave their lane, and wait for signals."""

import asyncio
from typing import NoReturn

from reach_fabric.fabric.host.context import Context
from reach_fabric.fabric.session import Session
from reach_fabric.fabric.telemetry.tracing import header_of
from reach_fabric.protocols.envelope import Envelope, Terms
from reach_fabric.protocols.errors import TaskFailed
from reach_fabric.protocols.options import When, milliseconds
from reach_fabric.protocols.outcomes import Outcome


def session_of(ctx: Context) -> Session:
    return ctx._session


def claim_of(ctx: Context) -> tuple[str, int]:
    """The task and run by which the store fences what this handler writes."""
    return ctx.task_id, ctx._attempt.envelope.run


def visit_id(ctx: Context) -> str:
    """The task's id, with more digits once it has been handed on or has asked before."""
    past = ctx._attempt.past
    if past.round:
        return f"{ctx.task_id}{past.hop:02x}{past.round:02x}"
    return f"{ctx.task_id}{past.hop:02x}" if past.hop else ctx.task_id


def deferrals_of(ctx: Context) -> int:
    """How often the task was put off by `Retry`."""
    return ctx._attempt.past.deferrals


def trace_headers(ctx: Context) -> dict[str, str]:
    """What makes a request to another system part of this task's trace."""
    attempt = ctx._attempt
    inherited = None if attempt.past.linked else attempt.envelope.trace
    parent, _, state = ((header_of(attempt.span) if attempt.span else inherited) or "").partition(" ")
    return {name: value for name, value in (("traceparent", parent), ("tracestate", state)) if value}


def start_over(ctx: Context) -> NoReturn:
    """Send a handed task back to its first address, as a replay would."""
    ctx._attempt.interrupt(Outcome("start_over"))
    raise asyncio.CancelledError


def via_of(ctx: Context) -> str | None:
    """If this task is a reply to a person, the channel on which they wrote."""
    return ctx._attempt.envelope.via


def leave_lane(ctx: Context) -> None:
    """Stay open, but let the next task of this mailbox run. Doing it again changes nothing."""
    ctx._attempt.require_open()
    ctx._session.store.link.send(("leave_lane", *claim_of(ctx)))


class SignalWait:
    """A `decisive` one is timed from the task's arrival at this address.

    Its end runs the task even from a hold, so the handler must then wait for nothing else.
    """

    def __init__(self, ctx: Context, name: str, timeout: When | None, *, decisive: bool = False) -> None:
        delay, due = (None, None) if timeout is None else milliseconds("timeout", timeout)
        self._journal = ctx._attempt.open_journal()
        self._envelope = Envelope("signal", to=f"signal:{name}", terms=Terms(delay, due, decisive=decisive))
        self._journal.name(self._envelope, b"", None)
        self._entry = self._journal.find(self._envelope.id)

    @property
    def was_over(self) -> bool:
        """Whether it had ended before this run began."""
        return bool(self._entry and self._entry.seq and not self._entry.void)

    async def body(self) -> str | None:
        # Cancelling the wait leaves its timer running, for a retry to find.
        outcome = await self._journal.request(self._envelope, self._entry, cancels=False)
        if outcome.causes:
            raise TaskFailed(outcome.causes)
        return outcome.body


async def wait_for_signal(ctx: Context, name: str, timeout: When | None = None) -> str | None:
    """The body of this task's signal, or None once the time is up. A rerun waits only for what is left."""
    return await SignalWait(ctx, name, timeout).body()
