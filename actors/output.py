"""What actors print, shown in the deploying process as they wrote it."""

import re
import sys
import threading
from typing import Any

LAST_LINE = "reach-fabric: this actor has stopped"
"""An actor ends each of its two streams with this, so that nothing it printed is left behind."""

# From Ray's own components. The supervisor tells of a death in fewer words, and many actors are no fault.
_NOISE = re.compile("A worker died|worker processes have been started")


class Relay:
    """Stands in for Ray's printer, which prefixes lines and drops repeats, and so would alter messages."""

    def __init__(self) -> None:
        self.last_lines = 0
        self._heard = threading.Condition()

    def __call__(self, batch: dict[str, Any], ignore_prefix: bool = False) -> None:
        lines: list[str] = batch["lines"]
        if str(batch.get("pid")).isdigit():
            shown = [line.removesuffix(LAST_LINE) for line in lines if line != LAST_LINE]
            stream = sys.stderr if batch["is_err"] else sys.stdout
        else:
            shown = (
                [] if batch["pid"] == "autoscaler" else [line for line in lines if not _NOISE.search(line)]
            )
            stream = sys.stderr
        if shown:
            print("\n".join(shown), file=stream, flush=True)
        with self._heard:
            self.last_lines += sum(line.endswith(LAST_LINE) for line in lines)
            self._heard.notify_all()

    def wait_for(self, last_lines: int, timeout: float) -> None:
        with self._heard:
            self._heard.wait_for(lambda: self.last_lines >= last_lines, timeout)
