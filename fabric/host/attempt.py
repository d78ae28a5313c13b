"""One claim on a task: run its handler, then commit the outcome."""

import asyncio
import time
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace
from opentelemetry import context as otel_context
from opentelemetry import trace

from reach_fabric.fabric.host.branches import Branch, current_activity
from reach_fabric.fabric.host.context import Context
from reach_fabric.fabric.host.failures import ending, logger, outcome_of, retrying
from reach_fabric.fabric.host.journal import Journal
from reach_fabric.fabric.host.reporter import Reporter
from reach_fabric.fabric.host.slots import Activity
from reach_fabric.fabric.store.records import Claim
from reach_fabric.fabric.store.refusals import error_for
from reach_fabric.protocols.envelope import Envelope
from reach_fabric.protocols.identity import trace_id_of
from reach_fabric.protocols.outcomes import Ended, Outcome

if TYPE_CHECKING:
    from reach_fabric.fabric.host.host import Host

SUSPECT_AFTER = 2
"""Crashes after which a task runs with no other handler executing, so that the next can be blamed on it."""

_DROPPED = Outcome("park", awaited=[""])
"""For a claim that is over, or whose host is leaving: the task, if still open, is ready again at once."""


class Attempt(Activity):
    interruption: Outcome | None = None
    """What to commit, whatever the handler does from now on."""
    interrupted_at = 0.0
    span: trace.Span | None = None
    journal: Journal | None = None
    reporter: Reporter | None = None
    tells: list[Envelope] | None = None
    received: list[str] | None = None
    _runner: asyncio.Task[None] | None = None
    _refusals = 0

    def __init__(self, host: "Host", claim: Claim) -> None:
        super().__init__(host.slots)
        self.host, self.session = host, host.session
        self.envelope, self.past, self._stored_state = claim.envelope, claim.past, claim.state
        if claim.past.crashes >= SUSPECT_AFTER:
            self.needs_solitude = True

    def start(self) -> None:
        self._runner = asyncio.Task(Branch(self._run(), self, is_root=True), loop=self.slots.loop)

    def require_open(self) -> None:
        if self.is_over:
            raise asyncio.CancelledError("this handler no longer holds its task")

    def open_journal(self) -> Journal:
        self.require_open()
        if self.journal is None:
            self.journal = Journal(self, [])
        return self.journal

    def interrupt(self, outcome: Outcome = _DROPPED) -> None:
        if self.is_over:
            return
        self.interruption, self.interrupted_at, self.is_over = outcome, time.monotonic(), True
        self.host.stopping[self] = None
        self.open_gates()
        if self not in self.slots.working:
            self.slots.release(self)
        # A coroutine cancelled before its first step would never commit.
        if self.steps and self._runner:
            self._runner.cancel()

    def log_ids(self) -> tuple[str, str]:
        task = self.envelope
        return trace_id_of(None if self.past.linked else task.trace, task.conversation or task.id), task.id

    def time_out(self) -> None:
        self.interrupt(self.timeout_outcome())

    def timeout_outcome(self) -> Outcome:
        message = f"it ran longer than its timeout of {self.slots.timeout:g} seconds"
        return retrying(self.envelope, message, self.session.limits)

    def try_to_park(self) -> bool:
        awaited = self.journal.parkable_on() if self.journal else None
        if awaited:
            self.interrupt(Outcome("park", awaited=awaited))
        return bool(awaited)

    def declare_alone(self, alone: bool) -> asyncio.Future[Any]:
        return self.session.store.mark_alone(self.envelope.id, self.envelope.run, alone)

    async def _run(self) -> None:
        current_activity.set(self)
        began, tracing = time.monotonic(), self.session.tracing
        outcome = self.interruption
        if outcome is None:
            try:
                if tracing.enabled:
                    self.span = tracing.start_attempt(self.envelope, self.past)
                    otel_context.attach(trace.set_span_in_context(self.span))
                outcome = await self._handle()
            except GeneratorExit:
                raise
            except Ended as end:
                outcome = ending(self.envelope, end.reason, str(end))
            except BaseException as error:
                outcome = self.interruption or outcome_of(error, self.envelope, self.session.limits)
        outcome = self.interruption or outcome
        self.is_over, self._runner = True, None
        if self.reporter:
            self.reporter.flush()
        if self.journal:
            self.journal.close()
        self.open_gates()
        self.slots.release(self)
        self.host.count(self, outcome, time.monotonic() - began)
        if self.span:
            tracing.end_attempt(
                self.span, self.envelope, self.past, outcome if outcome is not _DROPPED else None
            )
            if outcome.kind != "done" and (self.past.linked or not self.envelope.trace):
                outcome = replace(outcome, sampled=self.span.get_span_context().trace_flags.sampled)
        self._commit(outcome)
        # With its cycles cut, an attempt is freed at once rather than by the collector.
        self.journal = None
        current_activity.set(None)

    async def _handle(self) -> Outcome:
        host, envelope, limits = self.host, self.envelope, self.session.limits
        target, state_codec = host.target, host.state
        payload = target.payload.decode(envelope.body or "null")
        envelope.body = None
        if self.past.children:
            self.journal = Journal(self, await self.session.store.journal(envelope.id, self.past.children))
        ctx: Context[Any] = Context(self)
        if state_codec:
            stored = self._stored_state
            ctx.state = state_codec.decode(stored) if stored else host.agent.policy.state()

        if host.is_async:
            result = await host.handler(ctx, payload)
        else:
            result = await host.threads.run(partial(host.handler, ctx, payload), outwait=True)

        outcome = Outcome("done", Envelope("result", "", "", target.result.encode(result, limits)))
        outcome.tells, outcome.received = self.tells, self.received
        if state_codec and (state := state_codec.encode(ctx.state, limits)) != self._stored_state:
            # State that cannot be read back would block its key for good.
            state_codec.decode(state)
            outcome.state = state
        return outcome

    def _commit(self, outcome: Outcome) -> None:
        self.session.store.commit(self.envelope.id, self.envelope.run, outcome, self._on_verdict)

    def _on_verdict(self, verdict: Any) -> None:
        if isinstance(verdict, dict):
            self.session.spawn(self._commit_refusal(verdict))
        else:
            self.host.forget(self)

    async def _commit_refusal(self, verdict: Any) -> None:
        """The outcome named an unknown address or passed a limit, so the task fails with that instead."""
        error = await error_for(verdict, self.session.store.link)
        self._refusals += 1
        if self._refusals == 1:
            self._commit(outcome_of(error, self.envelope, self.session.limits))
        elif self._refusals == 2:
            self._commit(ending(self.envelope, "error", str(error)))
        else:
            logger.error("cannot commit task %s: %s", self.envelope.id, error)
            self.host.forget(self)
