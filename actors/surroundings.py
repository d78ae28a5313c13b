"""What an actor's process takes over from the one that deploys it."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Surroundings:
    import_paths: Sequence[str]
    """A relative one is within the shipped code."""
    environment: Mapping[str, str] = field(repr=False)
    folder: str | None = None
    """Where to work, if not where Ray starts it."""

    def enter(self) -> None:
        paths = [Path(path) for path in self.import_paths]
        sys.path[:0] = [str(path.absolute()) for path in paths if not path.is_absolute()]
        sys.path += [str(path) for path in paths if path.is_absolute() and str(path) not in sys.path]
        os.environ.update(self.environment)
        if self.folder:
            os.chdir(self.folder)


def telemetry_environment() -> dict[str, str]:
    prefixes = ("OTEL_", "REACH_METRICS_", "REACH_JAEGER_")
    return {name: value for name, value in os.environ.items() if name.startswith(prefixes)}
