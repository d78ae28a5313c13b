"""The archiver as one of an app's services."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

from reach_fabric.fabric.agent import Agent
from reach_fabric.fabric.history.files import file_system
from reach_fabric.fabric.service import Service
from reach_fabric.fabric.session import Session
from reach_fabric.fabric.store.archive import LeaseLost
from reach_fabric.protocols.history import HistorySettings

_STOP_PATIENCE = 7
"""Seconds. What is left then waits in Redis for the next run."""


@asynccontextmanager
async def _serve(session: Session, _: Sequence[Agent[Any, Any]]) -> AsyncIterator[None]:
    from reach_fabric.adapters.history.archiver import Archiver

    archiver, stopping = Archiver(session), asyncio.Event()
    running = asyncio.create_task(archiver.run(stopping))
    try:
        yield
    finally:
        stopping.set()
        try:
            with suppress(LeaseLost):
                async with asyncio.timeout(_STOP_PATIENCE):
                    await running
                    if session.settings.history.enabled:
                        await archiver.flush()
        except Exception as error:
            await archiver.report(error)


HISTORY = Service("history", _serve, needs_agents=False, stops_last=True)


def history_services(settings: HistorySettings) -> list[Service]:
    return [HISTORY] if settings.enabled else []


def check_storage(settings: HistorySettings) -> None:
    """Raises `ConfigError` if its package is missing. It makes no request."""
    scheme, is_url, _ = (settings.url or "").partition("://")
    if is_url:
        file_system(scheme)
