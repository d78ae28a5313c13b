"""Redis's append-only log holds an erased person until it is rewritten, which a quiet app's never is."""

import asyncio
import logging
from typing import NoReturn

from redis.exceptions import RedisError

from reach_fabric.fabric.store.script import key_prefix
from reach_fabric.fabric.store.server import ask_once, deployed_apps
from reach_fabric.protocols.errors import Rejected

logger = logging.getLogger("reach_fabric")

_LOOK_EVERY = 60
"""Seconds. A rewrite copies all the data, so one serves many erasures."""


async def _wait_for_rewrite(url: str) -> bool:
    """Returns whether the last one worked."""
    while True:
        info = await ask_once(url, "INFO", "persistence")
        if b"aof_rewrite_in_progress:0" in info and b"aof_rewrite_scheduled:0" in info:
            return b"aof_last_bgrewrite_status:ok" in info
        await asyncio.sleep(0.05)


async def scrub_log(url: str) -> None:
    """Rewrite it if anyone was erased since the last time. If that fails, it stays due."""
    try:
        for app in await deployed_apps(url):
            key = f"{key_prefix(app)}erasures-in-log"
            if erasures := int(await ask_once(url, "GET", key) or 0):
                await _wait_for_rewrite(url)
                await ask_once(url, "BGREWRITEAOF")
                if await _wait_for_rewrite(url):
                    await ask_once(url, "DECRBY", key, str(erasures))
                else:
                    logger.warning("Redis could not rewrite its log, which still holds erased people")
    except (Rejected, RedisError) as error:
        logger.debug("the log was not checked for erased people: %s", error)


async def keep_scrubbing(url: str) -> NoReturn:
    while True:
        await asyncio.sleep(_LOOK_EVERY)
        await scrub_log(url)
