"""The errands that the store starts: a push notification, or cancelling a remote task that nobody awaits."""

import logging
import random
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from reach_fabric.adapters.a2a.peer import OutOfReach, Peer
from reach_fabric.adapters.a2a.pushes import push
from reach_fabric.adapters.a2a.sealing import KEY_FILE, Seal
from reach_fabric.adapters.a2a.views import task_of
from reach_fabric.adapters.http.guard import UrlGuard
from reach_fabric.fabric.host.context import Context
from reach_fabric.fabric.host.signals import deferrals_of, session_of
from reach_fabric.fabric.store.dialogues import Dialogues, Viewer
from reach_fabric.protocols.channel import SendFailed
from reach_fabric.protocols.errors import Rejected, TaskGone
from reach_fabric.protocols.outcomes import Permanent, Retry
from reach_fabric.protocols.remote_agents import RemoteAgent

logger = logging.getLogger("reach_fabric")

_PAUSES = (1, 2, 5, 15, 30, 60, 120, 300, 300, 600, 900, 1200)
"""Seconds before each further try: about an hour in all."""


class Errands:
    def __init__(self, remotes: Mapping[str, RemoteAgent], allowed_urls: list[str]) -> None:
        self._peers = {name: Peer(name, settings) for name, settings in remotes.items()}
        self._guard = UrlGuard(allowed_urls)
        self._seal: Seal | None = None

    async def run(self, ctx: Context, errand: dict[str, Any]) -> None:
        """It is put off rather than failed, since one receiver's outage must not open the breaker for all."""
        is_push = "config" in errand
        try:
            with suppress(TaskGone):
                await (self._push(ctx, errand) if is_push else self._cancel(errand))
        except (SendFailed, OutOfReach, Rejected, Permanent) as error:
            tries = deferrals_of(ctx)
            is_passing = (
                error.kind != "permanent" if isinstance(error, SendFailed) else isinstance(error, OutOfReach)
            )
            if is_passing and tries < len(_PAUSES):
                raise Retry(str(error), after=_PAUSES[tries] * random.uniform(0.8, 1.2)) from None
            what = "a push notification for" if is_push else f"cancelling {errand['remote']}'s"
            note = f"gave up {what} task {errand['task']}: {error}"
            ctx.progress(note)
            logger.warning("%s", note)

    async def _push(self, ctx: Context, errand: dict[str, Any]) -> None:
        session = session_of(ctx)
        dialogues = Dialogues(session.store, Viewer())
        record = await dialogues.read(errand["task"])
        sealed = (await dialogues.pushes(record.id)).get(errand["config"])
        # A later change has an errand of its own.
        if sealed is None or record.change != errand["change"]:
            return
        self._seal = self._seal or Seal(Path(session.settings.data_dir))
        if (config := self._seal.open(sealed)) is None:
            raise Permanent(f"its config was stored under another {KEY_FILE}")
        await push(self._guard, config, task_of(record))

    async def _cancel(self, errand: dict[str, Any]) -> None:
        if peer := self._peers.get(errand["remote"]):
            await peer.cancel(errand["task"])

    async def aclose(self) -> None:
        await self._guard.aclose()
        for peer in self._peers.values():
            await peer.aclose()
