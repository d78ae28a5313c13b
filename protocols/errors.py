"""What a caller can see go wrong, sorted by what it can do about it."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

from msgspec import Struct

Reason = Literal["error", "crashed", "cancelled", "expired", "blocked", "deadlock", "budget", "diverged"]


class ReachError(Exception):
    """The base of every error that the fabric raises."""


class ConfigError(ReachError):
    """The app, its config or its surroundings cannot run as they are."""


class Rejected(ReachError):
    """The request was certainly not stored. `code` sorts it: `conflict`, `full`, `unavailable` and others."""

    def __init__(self, message: str, code: str = "rejected") -> None:
        super().__init__(message)
        self.code = code


class Unconfirmed(ReachError):
    """Redis did not answer, so the request may or may not be stored.

    `await error.repeat()` sends the very same request again, which never stores it twice.
    """

    def __init__(self, message: str, task_id: str, repeat: Callable[[], Any]) -> None:
        super().__init__(message)
        self.task_id = task_id
        self.repeat = repeat


class TaskGone(ReachError):
    """No such task is stored: it finished and was trimmed, or it never existed."""

    def __init__(self, task_id: str) -> None:
        super().__init__(task_id)
        self.task_id = task_id

    def __str__(self) -> str:
        return f"task {self.task_id!r} is not stored: it finished and was trimmed, or it never existed"


class Cause(Struct, frozen=True, omit_defaults=True):
    """One link in the chain of a failure."""

    task_id: str
    address: str
    reason: Reason
    message: str
    permanent: bool = False
    """Whether trying again would be of no use."""
    kind: str | None = None
    """How a channel failed: `transient`, `throttled`, `permanent`, `refused`, `unknown` or `review`."""
    retry_after: float | None = None
    """The seconds for which that channel is known to send nothing."""


class TaskFailed(ReachError):
    """A task ended without a result. `causes` starts with its own failure and ends with the first one."""

    def __init__(self, causes: Sequence[Cause]) -> None:
        super().__init__(causes)
        self.causes = list(causes)
        self.task_id = causes[0].task_id
        self.reason: Reason = causes[0].reason

    def __str__(self) -> str:
        own, *earlier = self.causes
        lines = [f"task {own.task_id} failed at {own.address} ({own.reason}): {own.message}"]
        lines += [f"  after {cause.address} ({cause.reason}): {cause.message}" for cause in earlier]
        return "\n".join(lines)
