"""`History` for code with no event loop."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import TYPE_CHECKING, Any

from reach_fabric.protocols.history import ArchiveStatus

if TYPE_CHECKING:
    from reach_fabric.fabric.client.blocking import SyncFabric


class SyncHistory:
    def __init__(self, fabric: "SyncFabric") -> None:
        self._run = fabric._run

    def status(self) -> ArchiveStatus | None:
        return self._run(lambda fabric: fabric.history.status())

    def flush(self, timeout: float = 60) -> None:
        self._run(lambda fabric: fabric.history.flush(timeout))

    def query(
        self,
        sql: str,
        parameters: Sequence[object] | Mapping[str, object] | None = None,
        *,
        since: date | None = None,
        until: date | None = None,
    ) -> list[dict[str, Any]]:
        return self._run(lambda fabric: fabric.history.query(sql, parameters, since=since, until=until))
