"""A host's lease and its watch for hung handlers, in a thread, since a handler can block the event loop."""

import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from reach_fabric.fabric.host.attempt import Attempt
from reach_fabric.fabric.store.sideline import Sideline
from reach_fabric.protocols.limits import Limits
from reach_fabric.protocols.outcomes import Outcome

if TYPE_CHECKING:
    from reach_fabric.fabric.host.host import Host

RENEWALS_PER_LEASE = 5
GRACES_FOR_OTHERS = 6
"""How many periods of grace a host's other handlers get to finish before a hung one takes it down."""


class Warden:
    def __init__(self, host: "Host", on_unusable: Callable[[str], None]) -> None:
        """`on_unusable` is called, in the thread, when only a new process can go on."""
        self._host, self._on_unusable = host, on_unusable
        self._sideline = Sideline(host.session.store.link, timeout=self._limits.lease / 4)
        self._stopped = threading.Event()
        self._revoked: tuple[Attempt, float] | None = None
        threading.Thread(target=self._run, name="reach-lease", daemon=True).start()

    @property
    def _limits(self) -> Limits:
        return self._host.session.limits

    @property
    def _pause(self) -> float:
        return min(self._limits.lease / RENEWALS_PER_LEASE, self._limits.stop_grace / 2)

    def stop(self) -> None:
        self._stopped.set()

    def _run(self) -> None:
        trouble = None
        while not trouble and not self._stopped.wait(self._pause):
            trouble = self._renew() or self._leave_if_hung()
        self._sideline.close()
        if trouble and not self._stopped.is_set():
            self._on_unusable(trouble)

    def _stepping(self) -> Attempt | None:
        branch = self._host.slots.stepping
        return branch.activity if branch and isinstance(branch.activity, Attempt) else None

    def _renew(self) -> str | None:
        # A blocked loop reads no notices, so ask whether the handler that blocks it is still wanted.
        attempt = self._stepping()
        claim = (attempt.envelope.id, attempt.envelope.run) if attempt else ()
        verdict = self._sideline.renew(self._host.heartbeat, *claim)
        if attempt is None or verdict == "renewed":
            self._revoked = None
        elif verdict == "revoked" and not (self._revoked and self._revoked[0] is attempt):
            self._revoked = attempt, time.monotonic()
        return "it lost its lease" if verdict == "lost" else None

    def _overdue_by(self, attempt: Attempt) -> float:
        """For how long a handler has run since it should have stopped."""
        now = time.monotonic()
        if attempt.interruption:
            return now - attempt.interrupted_at
        if attempt.is_over:
            return 0
        since_revoked = now - self._revoked[1] if self._revoked and self._revoked[0] is attempt else 0
        return max(since_revoked, attempt.worked + now - attempt.counted_until - self._host.slots.timeout)

    def _leave_if_hung(self) -> str | None:
        host, grace = self._host, self._limits.stop_grace
        hung = [attempt for attempt in list(host.stopping) if self._overdue_by(attempt) > grace]
        blocker = self._stepping()
        if blocker and self._overdue_by(blocker) > grace:
            hung = [blocker, *(attempt for attempt in hung if attempt is not blocker)]
        else:
            host.turn_work_away(bool(hung))
            others_work = any(not activity.is_over for activity in list(host.slots.working))
            if not hung or (others_work and max(map(self._overdue_by, hung)) < grace * GRACES_FOR_OTHERS):
                return None
        self._sideline.leave([(a.envelope.id, a.envelope.run, _last_word(a)) for a in hung])
        return f"the handler of task {hung[0].envelope.id} did not stop after its timeout or cancellation"


def _last_word(attempt: Attempt) -> Outcome:
    return attempt.interruption or attempt.timeout_outcome()
