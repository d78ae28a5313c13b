"""What a check of the surroundings found."""

from dataclasses import dataclass
from typing import Literal

_CLOCK_WARNING, _CLOCK_PROBLEM = 0.25, 5


@dataclass(frozen=True)
class Finding:
    check: str
    status: Literal["ok", "warning", "problem"]
    message: str
    """Unless all is well, it ends with the cure."""


def judge_clock(check: str, ahead: float) -> Finding:
    """`ahead` is by how many seconds a machine's clock is certainly ahead of Redis's."""
    if abs(ahead) < _CLOCK_WARNING:
        return Finding(check, "ok", f"within {_CLOCK_WARNING} s of Redis's")
    return Finding(
        check,
        "warning" if abs(ahead) < _CLOCK_PROBLEM else "problem",
        f"{abs(ahead):.1f} s {'ahead of' if ahead > 0 else 'behind'} Redis's, which distorts traces and "
        "times given as a datetime. Run NTP on both machines: `timedatectl set-ntp true`.",
    )
