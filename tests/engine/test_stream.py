import json
from hashlib import sha256

import pytest
from redis.asyncio import Redis

from reach_fabric import Context, TaskGone
from reach_fabric.fabric.client.stream import StreamIntake
from tests.support import make_app, until

SUBMIT, REFUSED = "reach:{test}:submit", "reach:{test}:refused"


@pytest.fixture
async def site():
    app, seen = make_app(), []

    @app.agent
    async def note(ctx: Context, value: int | str) -> None:
        seen.append(value)

    async with app.test() as fabric, Redis.from_url(fabric.redis_url) as redis:
        yield fabric, redis, seen


def entry(payload, **more):
    return {"task": json.dumps({"to": "note", "payload": payload, "key": "k", **more})}


async def drained(fabric, redis):
    async def is_empty():
        return not await redis.xlen(SUBMIT)

    await until(is_empty)
    await fabric.settle()


async def test_each_entry_becomes_one_task_in_order_even_with_two_readers(site):
    fabric, redis, seen = site
    fabric._session.spawn(StreamIntake(fabric._session).take_forever())
    async with redis.pipeline() as pipeline:
        for n in range(500):
            pipeline.xadd(SUBMIT, entry(n))
        await pipeline.execute()
    await drained(fabric, redis)
    assert seen == list(range(500))


async def test_a_producer_can_work_out_the_id_and_pass_on_its_trace(site):
    fabric, redis, seen = site
    parent = {"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01"}
    first = await redis.xadd(SUBMIT, entry(1, idempotency_key="once") | parent)
    again = await redis.xadd(SUBMIT, entry(1, idempotency_key="once"))
    await drained(fabric, redis)

    first, again = (fabric.task(sha256(b"test:" + each).hexdigest()[:32]) for each in (first, again))
    assert (await first.status()).trace_id == "ab" * 16 and seen == [1]
    with pytest.raises(TaskGone):
        await again.status()


async def test_a_bad_entry_is_kept_with_its_reason_and_holds_up_no_other(site):
    fabric, redis, seen = site
    bad = {
        "Did you mean 'note'": entry(0, to="nose"),
        "field `task`": {b"\xff": b"\xfe"},
        "Invalid JSON": {"task": b"\xff{"},
        "priority": entry(0, priority="high"),
        "limits.key": entry(0, key="k" * 2000),
    }
    async with redis.pipeline() as pipeline:
        for n, fields in enumerate(bad.values()):
            pipeline.xadd(SUBMIT, fields).xadd(SUBMIT, entry(n))
        await pipeline.execute()
    await drained(fabric, redis)

    assert seen == list(range(len(bad)))
    refused = [fields for _, fields in await redis.xrange(REFUSED)]
    assert [says in fields[b"error"].decode() for says, fields in zip(bad, refused, strict=True)] == [
        True
    ] * 5
    assert refused[1][b"\xff"] == b"\xfe"


async def test_entries_wait_while_redis_is_full(site):
    fabric, redis, seen = site
    room = (await redis.config_get("maxmemory"))["maxmemory"]
    await redis.set("ballast", b"x" * 20_000_000)
    await redis.config_set("maxmemory", int((await redis.info("memory"))["used_memory"] * 1.2))
    await fabric.settle()
    first = (await redis.xadd(SUBMIT, entry(1))).decode()

    assert not await StreamIntake(fabric._session)._take([(first, {b"task": entry(1)["task"].encode()})])
    assert await redis.xlen(SUBMIT) == 1 and not await redis.exists(REFUSED)
    await redis.config_set("maxmemory", room)
    await drained(fabric, redis)
    assert seen == [1]


async def test_a_stream_that_fills_redis_by_itself_still_drains(site):
    fabric, redis, seen = site
    await fabric.pause("note")
    await redis.config_set("maxmemory", 24_000_000)
    async with redis.pipeline() as pipeline:
        for _ in range(100):
            pipeline.xadd(SUBMIT, entry("x") | {"padding": "x" * 180_000})
        await pipeline.execute()
    await fabric.settle()
    await fabric.resume("note")
    await drained(fabric, redis)
    assert len(seen) == 100
