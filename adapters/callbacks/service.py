"""The service that takes in links, replies and receipts, and runs channels' jobs."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

from reach_fabric.fabric.agent import Agent
from reach_fabric.fabric.delivery.upkeep import keep_up
from reach_fabric.fabric.service import Service
from reach_fabric.fabric.session import Session


@asynccontextmanager
async def _serve(session: Session, agents: Sequence[Agent[Any, Any]]) -> AsyncIterator[None]:
    from reach_fabric.adapters.callbacks.server import serve_callbacks

    async with serve_callbacks(session, agents), keep_up(session, agents):
        yield


CALLBACKS = Service("callbacks", _serve)
