"""What a host counts of its attempts, from its start."""

from msgspec import Struct

from reach_fabric.protocols.outcomes import Outcome


class Tally(Struct):
    succeeded: int = 0
    failed: int = 0
    seconds: float = 0.0

    def count(self, outcome: Outcome, seconds: float, queued_ms: int) -> None:
        if outcome.kind == "done":
            self.succeeded += 1
        elif outcome.kind in ("retry", "give_up", "fail"):
            self.failed += 1
        else:
            return
        self.seconds += seconds
