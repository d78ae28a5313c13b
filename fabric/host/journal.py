"""A handler's requests, named by what they ask for, so that a rerun finds them instead of repeating them."""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import partial
from hashlib import sha256
from typing import TYPE_CHECKING, Any

from reach_fabric.fabric.host.divergence import GROUP_DIGITS, Unclaimed
from reach_fabric.fabric.host.failures import ending
from reach_fabric.fabric.host.replay import Replay
from reach_fabric.fabric.store.link import settle
from reach_fabric.fabric.store.records import JournalEntry
from reach_fabric.fabric.store.refusals import OverBudget
from reach_fabric.protocols.envelope import Envelope
from reach_fabric.protocols.errors import Cause, Rejected, TaskFailed
from reach_fabric.protocols.identity import derived_id

if TYPE_CHECKING:
    from reach_fabric.fabric.host.attempt import Attempt

_REQUEST_DIGITS = 18
_STOPPING_RECHECK = 0.05

current_step: ContextVar[str] = ContextVar("current_step", default="")
"""Requests made inside a step are counted apart, since a rerun that finds the step skips them."""


class Journal:
    def __init__(self, attempt: "Attempt", earlier: list[JournalEntry]) -> None:
        self._attempt, self._store = attempt, attempt.session.store
        self._claim = attempt.envelope.id, attempt.envelope.run
        self._replay = Replay(attempt, attempt.host.pacer, earlier)
        self._unclaimed = Unclaimed(attempt, self._replay, earlier) if earlier else None
        self._groups: dict[tuple[str, str], str] = {}
        self._counts: dict[str, int] = {}
        self._free_places: dict[str, list[int]] = {}
        self.keyed_steps: dict[str, asyncio.Event] = {}
        """The steps with an idempotency key that this run has begun. Each is set once stored or failed."""
        self._restarting: set[str] = set()
        self._keyed_digests: dict[str, bytes] = {}

    def name(
        self, envelope: Envelope, arguments: bytes, idempotency_key: str | None, place: int | None = None
    ) -> None:
        """Give the envelope its id. Identical requests are told apart by their count, or by `place`."""
        scope = current_step.get(), envelope.to
        group = self._groups.get(scope)
        if group is None:
            own, past = self._attempt.envelope, self._attempt.past
            group = self._groups[scope] = derived_id(
                own.id, past.hop, past.round, own.to, envelope.kind, *scope
            )
        digest = sha256(f"{group}{envelope.key!r}".encode() + arguments).digest()
        if idempotency_key is None:
            request = digest.hex()[:_REQUEST_DIGITS]
            if self._free_places.get(request):
                place = self._free_places[request].pop()
            elif place is None:
                place = self._counts[request] = self._counts.get(request, -1) + 1
        else:
            request, place = derived_id(group, idempotency_key)[:_REQUEST_DIGITS], 0
            if self._keyed_digests.setdefault(request, digest) != digest:
                raise Rejected(
                    f"this task already used that idempotency key for a different request to {envelope.to}"
                )
        envelope.id = f"{request}{place:06x}{group[:GROUP_DIGITS]}"

    def was_asked(self, child_id: str) -> bool:
        """Whether an earlier run made this request."""
        earlier = self._unclaimed.beside(child_id) if self._unclaimed else ()
        return any(entry.id == child_id for entry in earlier)

    def find(self, child_id: str) -> JournalEntry | None:
        return self._unclaimed.claim(child_id) if self._unclaimed else None

    async def recall(self, envelope: Envelope, repeatable: bool = False) -> JournalEntry | None:
        """What an earlier run left of this request. If that run asked for another, see to it first."""
        unclaimed, entry = self._unclaimed, self.find(envelope.id)
        if not unclaimed or envelope.id in unclaimed.known:
            return entry
        other = None if entry else next(iter(unclaimed.beside(envelope.id)), None)
        if other is None:
            unclaimed.known.add(envelope.id)
            return entry
        if repeatable or other.repeatable:
            unclaimed.decide(envelope.id, self._withdraw_dropped)
        elif await unclaimed.dropped_beside(envelope.id):
            self._attempt.interrupt(ending(self._attempt.envelope, "diverged", _divergence(envelope)))
            self._attempt.require_open()
        return None

    async def recall_sleep(self, envelope: Envelope) -> JournalEntry | None:
        """A computed duration differs on each resumption, so a sleep takes over one that this try dropped."""
        unclaimed, entry = self._unclaimed, self.find(envelope.id)
        if entry or not unclaimed or not any(other.same_try for other in unclaimed.beside(envelope.id)):
            return entry
        await unclaimed.dropped_beside(envelope.id)
        dropped = next((other for other in unclaimed.beside(envelope.id) if other.same_try), None)
        if dropped:
            envelope.id = dropped.id
        return self.find(envelope.id)

    def void_step(self, envelope: Envelope, error: BaseException) -> None:
        """Note that a step raised, and leave its name to the next identical call."""
        request, place = envelope.id[:_REQUEST_DIGITS], int(envelope.id[_REQUEST_DIGITS:-GROUP_DIGITS], 16)
        if self._keyed_digests.pop(request, None) is None:
            self._free_places.setdefault(request, []).append(place)
        if not self._attempt.is_over:
            envelope.causes = [Cause(envelope.id, envelope.to, "error", type(error).__name__)]
            self._delegate(envelope, False, lambda _: None)

    def _delegate(self, envelope: Envelope, awaits: bool, on_verdict: Callable[[Any], None]) -> None:
        if envelope.key:
            on_verdict = partial(self._unless_stopping, envelope, awaits, on_verdict)
        self._store.delegate(*self._claim, envelope, awaits, on_verdict)

    def _unless_stopping(
        self, envelope: Envelope, awaits: bool, on_verdict: Callable[[Any], None], verdict: Any
    ) -> None:
        """A keyed subtask can start again only once its last handler has stopped."""
        if not isinstance(verdict, dict) or verdict["refused"] != "stopping":
            on_verdict(verdict)
        else:
            self._attempt.session.loop.call_later(
                _STOPPING_RECHECK, self._try_again, envelope, awaits, on_verdict
            )

    def _try_again(self, envelope: Envelope, awaits: bool, on_verdict: Callable[[Any], None]) -> None:
        if not self._attempt.is_over and (not awaits or envelope.id in self._replay.awaited):
            self._delegate(envelope, awaits, on_verdict)

    def _withdraw_dropped(self, dropped: list[JournalEntry]) -> None:
        for entry in dropped:
            if self.find(entry.id):
                self._store.withdraw(*self._claim, entry.id, cancel=True)

    async def submit(self, envelope: Envelope) -> None:
        await self.recall(envelope)
        stored = self._attempt.session.loop.create_future()
        self._delegate(envelope, False, partial(settle, stored))
        await self._check(await stored)

    def ask(self, envelope: Envelope) -> Awaitable[Envelope]:
        """Send a subtask, or find it, and wait for its end. Cancelling the wait cancels the subtask."""
        return self._ask_in_rerun(envelope) if self._unclaimed else self.request(envelope, None)

    async def _ask_in_rerun(self, envelope: Envelope) -> Envelope:
        return await self.request(envelope, await self.recall(envelope))

    def request(
        self, envelope: Envelope, entry: JournalEntry | None, *, cancels: bool = True
    ) -> Awaitable[Envelope]:
        """The same, for a request that has been looked up. Await what it returns at once."""
        if entry and entry.void:
            return self._restart(envelope, entry, cancels)
        self._delegate(envelope, True, partial(self._on_verdict, envelope.id))
        return self._wait(envelope.id, cancels)

    async def _restart(self, envelope: Envelope, entry: JournalEntry, cancels: bool) -> Envelope:
        """The earlier run stopped waiting at some point, and by that point so may this one."""
        self._replay.pause()
        self._replay.arrive(entry.seq, entry.id, None)
        self._restarting.add(entry.id)
        try:
            await self._wait(entry.id, False)
        finally:
            self._restarting.discard(entry.id)
        return await self.request(envelope, None, cancels=cancels)

    async def outcome(self, child_id: str) -> Envelope:
        """Wait for the end of a request that is stored."""
        self.follow(child_id)
        return await self._wait(child_id, False)

    def follow(self, child_id: str) -> None:
        self._store.await_child(*self._claim, child_id, partial(self._on_verdict, child_id))

    def resync(self, child_id: str) -> None:
        """The notice of its end may have been lost."""
        if child_id not in self._restarting:
            self._store.await_child(*self._claim, child_id)

    def _on_verdict(self, child_id: str, verdict: Any) -> None:
        if verdict != 0:
            for future in self._replay.awaited.pop(child_id, ()):
                settle(future, verdict)
            self._replay.go_on()

    def on_ended(self, outcome: Envelope) -> None:
        self._replay.arrive(outcome.seq, outcome.id, outcome)

    async def _wait(self, child_id: str, cancels: bool) -> Envelope:
        attempt, awaited = self._attempt, self._replay.awaited
        future = attempt.session.loop.create_future()
        awaited.setdefault(child_id, []).append(future)
        attempt.host.journals[child_id] = self
        branch = attempt.begin_wait()
        try:
            outcome: Envelope = await future
        except asyncio.CancelledError:
            self._stop_waiting(child_id, future, cancels)
            raise
        finally:
            attempt.end_wait(branch)
            if child_id not in awaited and attempt.host.journals.get(child_id) is self:
                del attempt.host.journals[child_id]
        if not isinstance(outcome, Envelope):
            await self._check(outcome)
        elif outcome.causes and not attempt.is_over:
            # The handler has it now. If it lets it through, its own task is the one to review.
            self._store.acknowledge_failure(child_id)
        return outcome

    def _stop_waiting(self, child_id: str, future: asyncio.Future[Any], cancels: bool) -> None:
        others = [other for other in self._replay.awaited.pop(child_id, ()) if other is not future]
        if others:
            self._replay.awaited[child_id] = others
        elif not self._attempt.is_over:
            self._store.withdraw(*self._claim, child_id, cancel=cancels)
            self._replay.pause()

    async def _check(self, verdict: Any) -> None:
        try:
            await self._store.check(verdict)
        except OverBudget as error:
            own = self._attempt.envelope
            raise TaskFailed([Cause(own.id, own.to, "budget", str(error), permanent=True)]) from None

    @property
    def is_settled(self) -> bool:
        """Whether nothing that has happened is still on its way to the handler."""
        return self._replay.has_caught_up() and not (self._unclaimed and self._unclaimed.is_deciding)

    def parkable_on(self) -> list[str]:
        """The subtasks that would wake it, if the handler can be dropped now and run again later."""
        return list(self._replay.awaited) if self.is_settled else []

    def close(self) -> None:
        """Branches that outlive the handler stop waiting. What they waited for is left to the store."""
        for futures in self._replay.awaited.values():
            for future in futures:
                future.cancel()


def _divergence(envelope: Envelope) -> str:
    where = "ctx.step(..., repeatable=True)" if envelope.kind == "step" else "repeatable=True on that agent"
    return (
        f"this run asked {envelope.to} for something new and dropped what an earlier run had asked of it, "
        "which could do the same work twice. Give the request an idempotency_key, or make its arguments "
        f"inside ctx.step; if repeating it is harmless, set {where}."
    )
