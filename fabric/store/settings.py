"""An app's settings as they are stored, so that every process and the script follow the same ones."""

from typing import Any

from pydantic import BaseModel

from reach_fabric.protocols.limits import Limits, Rate


class Settings(BaseModel, frozen=True):
    limits: Limits = Limits()
    rates: dict[str, Rate] = {}
    relaxed: bool = False

    def for_script(self) -> dict[str, Any]:
        """What the script reads, in its units, beside the whole as opaque JSON."""
        limits = self.limits
        periods = {
            name: round(getattr(limits, name) * 1000) for name in ("lease", "retention", "breaker_pause")
        }
        counts = {
            name: getattr(limits, name) for name in ("hops", "tasks", "breaker_failures", "breaker_probes")
        }
        memory = {"memory": int(limits.memory)} if limits.memory else {}
        return {**periods, **counts, **memory, "whole": self.model_dump_json()}
