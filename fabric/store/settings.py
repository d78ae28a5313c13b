"""An app's settings as they are stored, so that every process and the script follow the same ones."""

from typing import Any, Self

from pydantic import BaseModel

from reach_fabric.protocols.callbacks import Callbacks
from reach_fabric.protocols.identity import derived_id
from reach_fabric.protocols.limits import Limits, Rate


class Settings(BaseModel, frozen=True):
    limits: Limits = Limits()
    rates: dict[str, Rate] = {}
    callbacks: Callbacks = Callbacks()
    relaxed: bool = False
    trace_ui: str | None = None
    """Where people read the app's traces."""

    @classmethod
    def from_script(cls, stored: dict[str, Any]) -> Self:
        # During an upgrade, a newer version may have stored settings that this one does not know.
        return cls.model_validate_json(stored["whole"], extra="ignore")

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
        whole = self.model_dump_json()
        return {**periods, **counts, **memory, "whole": whole, "digest": derived_id(whole)}
