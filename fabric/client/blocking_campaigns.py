"""`fabric.campaigns` for code with no event loop."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Unpack

from reach_fabric.protocols.campaigns import Campaign, Counts
from reach_fabric.protocols.content import Message
from reach_fabric.protocols.options import Options

if TYPE_CHECKING:
    from reach_fabric.fabric.client.blocking import SyncFabric, SyncTask


class SyncCampaigns:
    def __init__(self, fabric: "SyncFabric") -> None:
        self._fabric, self._run = fabric, fabric._run

    def count(self, audience: str) -> int:
        return self._run(lambda fabric: fabric.campaigns.count(audience))

    def start(self, audience: str, message: Message | str, **options: Unpack[Options]) -> "SyncTask[Counts]":
        return self._task(self._run(lambda fabric: fabric.campaigns.start(audience, message, **options)))

    def get(self, campaign_id: str) -> Campaign:
        return self._run(lambda fabric: fabric.campaigns.get(campaign_id))

    def list(self, limit: int = 50) -> list[Campaign]:
        return self._run(lambda fabric: fabric.campaigns.list(limit))

    def watch(self, campaign_id: str) -> Iterator[Campaign]:
        line = self._fabric._current()
        changes = line.fabric.campaigns.watch(campaign_id)
        while campaign := line.wait(anext(changes, None)):
            yield campaign

    def pause(self, campaign_id: str) -> bool:
        return self._run(lambda fabric: fabric.campaigns.pause(campaign_id))

    def resume(self, campaign_id: str) -> bool:
        return self._run(lambda fabric: fabric.campaigns.resume(campaign_id))

    def cancel(self, campaign_id: str) -> bool:
        return self._run(lambda fabric: fabric.campaigns.cancel(campaign_id))

    def rerun(self, campaign_id: str) -> "SyncTask[Counts]":
        return self._task(self._run(lambda fabric: fabric.campaigns.rerun(campaign_id)))

    def _task(self, task: object) -> "SyncTask[Counts]":
        blocking: SyncTask[Counts] = self._fabric._blocking(task)
        return blocking
