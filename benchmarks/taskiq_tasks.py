"""The same two agents for taskiq, on Redis Streams, acknowledged once their results are saved."""

import asyncio
import os
from typing import Any

from taskiq_redis import RedisAsyncResultBackend, RedisStreamBroker
from taskiq_redis.exceptions import ResultIsMissingError

from benchmarks.load import Payload, merge, parts

URL = os.environ["BENCH_REDIS_URL"]
CONNECTIONS = 300


def _broker(queue: str) -> RedisStreamBroker:
    results: Any = RedisAsyncResultBackend(URL, max_connection_pool_size=CONNECTIONS)
    broker = RedisStreamBroker(URL, queue, max_connection_pool_size=CONNECTIONS, consumer_id="0")
    return broker.with_result_backend(results)


echo_broker, planner_broker = _broker("echo"), _broker("planner")


async def ask(task: Any, poll: float, *arguments: Any) -> Any:
    """Results are polled. Reading one at once saves the second round trip that `wait_result` makes."""
    handle = await task.kiq(*arguments)
    while True:
        await asyncio.sleep(poll)
        try:
            return (await task.broker.result_backend.get_result(handle.task_id)).return_value
        except ResultIsMissingError:
            continue


@echo_broker.task(task_name="echo")
async def echo(payload: Payload) -> Payload:
    return payload


@planner_broker.task(task_name="planner")
async def planner(whole: Payload, poll: float) -> Payload:
    return merge(whole, await asyncio.gather(*(ask(echo, poll, part) for part in parts(whole))))
