"""Long-running work that hosts no address, such as a server or the archiver."""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any

from reach_fabric.fabric.agent import Agent
from reach_fabric.fabric.session import Session


@dataclass(frozen=True)
class Service:
    """It has an actor of its own on the deploying node, and is entered anew when the config is reloaded.

    During a rolling deploy, it overlaps with the one that it replaces.
    """

    name: str
    serve: Callable[[Session, Sequence[Agent[Any, Any]]], AbstractAsyncContextManager[object]]
    """It is pickled into Ray's store, never into Redis, so it may hold secrets."""
    needs_agents: bool = True
    """Without them, its actor imports none of the app's code."""
    stops_last: bool = False
    """It outlives the hosts. Others stop before them, since they bring work in."""
    is_implied: bool = False
    """The config does not ask for it, so only `reach run` and `reach deploy` start it."""
