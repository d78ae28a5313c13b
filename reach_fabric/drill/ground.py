"""Where a drill runs: a folder, a Redis and a Ray that are its own, and gone afterwards."""

import asyncio
import os
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

import psutil

from reach_fabric.actors.launch import launch
from reach_fabric.actors.private_redis import PrivateRedis, private_redis
from reach_fabric.adapters.config_file import load_config
from reach_fabric.app import App
from reach_fabric.drill.memory import RETENTION
from reach_fabric.drill.witness import note_send, witnessed
from reach_fabric.fabric.client.fabric import Fabric
from reach_fabric.fabric.plan import Plan
from reach_fabric.planning import with_test_remotes
from reach_fabric.protocols.abilities import Pace
from reach_fabric.protocols.callbacks import Callbacks
from reach_fabric.protocols.errors import ConfigError
from reach_fabric.protocols.policy import Policy
from reach_fabric.testing.capture import captured_channels

_LIMITS = {
    "lease": 1,
    "retention": RETENTION,
    "backoff": 0.05,
    "max_backoff": 1,
    # Behind an open breaker, the tasks of a handler that always raises would wait rather than fail.
    "breaker_failures": 10**9,
}
_LONGEST_PARENT = 10
"""Ray's sockets lie deep in the folder, and a socket's path is short."""


def plan_for(app: App, evidence: Path) -> Plan:
    config = load_config(app.config, read_environment=False)
    # The audit follows each message to a send of its own, and no load should wait for a clock.
    policy = Policy.model_validate(
        {"storms": False, "quiet_hours": False, "replicas": config.policy.replicas}
    )
    changes = {"limits": config.limits.model_copy(update=_LIMITS), "policy": policy, "callbacks": Callbacks()}
    config = config.model_copy(update=changes)
    channels = {
        name: replace(channel, settings=channel.settings.model_copy(update=dict(Pace())))
        for name, channel in captured_channels(
            config, app._adapters, partial(note_send, str(evidence))
        ).items()
    }
    plan = app._plan(config, with_test_remotes(config, app.agents), channels)
    return witnessed(plan.without_implied_services(), str(evidence))


@contextmanager
def own_environment(**variables: str) -> Iterator[None]:
    """Nothing in it leads to the user's Redis, Ray or collector."""
    foreign = ("OTEL_", "RAY_", "REACH_REDIS", "REACH_DATA_DIR", "REACH_METRICS")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
    own = {"OTEL_SDK_DISABLED": "true", "RAY_ADDRESS": "local", **variables}
    with mock.patch.dict(os.environ, {**kept, **own}, clear=True):
        yield


@contextmanager
def own_folder() -> Iterator[Path]:
    parent = None if len(tempfile.gettempdir()) <= _LONGEST_PARENT else "/tmp"
    with tempfile.TemporaryDirectory(prefix="reach-drill-", dir=parent) as folder:
        yield Path(folder)


@asynccontextmanager
async def own_fabric(plan: Plan, folder: Path) -> AsyncIterator[tuple[Fabric, PrivateRedis]]:
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        raise ConfigError(
            "the app starts Ray as it is imported, and a drill needs its own. Remove that call."
        )
    others, started = _descendants(), set[psutil.Process]()
    try:
        async with private_redis(folder) as redis:
            with own_environment(REACH_REDIS_URL=redis.url, RAY_TMPDIR=str(folder)):
                async with launch(plan, redis.url, "local", folder) as fabric:
                    try:
                        yield fabric, redis
                    finally:
                        started = _descendants()
    finally:
        # Ray's workers outlive it by a moment, and would write to the folder while it is removed.
        left = (started | _descendants()) - others
        for process in left:
            with suppress(psutil.Error):
                process.kill()
        await asyncio.to_thread(psutil.wait_procs, left, 2)


def _descendants() -> set[psutil.Process]:
    return set(psutil.Process().children(recursive=True))
