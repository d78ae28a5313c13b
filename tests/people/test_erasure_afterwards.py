import json

from redis.asyncio import Redis

from reach_fabric.actors.private_redis import private_redis
from tests.people.conftest import app_with
from tests.people.test_erasure import ID, MARK, PROFILE, keys_that_hold
from tests.people.test_erasure_everywhere import REFUSED, files_that_hold, refuse
from tests.store.load import hosted


async def test_a_private_redis_rewrites_its_log_and_keeps_the_rest(tmp_path):
    app = app_with(history={"enabled": False})
    async with private_redis(tmp_path) as redis, hosted(app, redis.url) as fabric:
        await fabric.people.add(ID, name=MARK)
        await fabric.people.add("somebody")
        assert files_that_hold(MARK, tmp_path)
        await fabric.people.erase(ID)
    assert files_that_hold(MARK, tmp_path) == []
    async with private_redis(tmp_path) as redis, hosted(app, redis.url) as fabric:
        assert await fabric.people.get("somebody")


async def test_a_stream_entry_for_someone_erased_is_refused_without_its_words():
    async with app_with({ID: PROFILE}).test() as fabric, Redis.from_url(fabric.redis_url) as redis:
        await fabric.people.erase(ID)
        await refuse(redis, json.dumps({"to": f"person:{ID}", "payload": f"Hello {MARK}"}))
        [(_, entry)] = await redis.xrange(REFUSED)
        assert entry[b"error"] == b"it names a person who was erased"
        assert keys_that_hold(f"Hello {MARK}", fabric.redis_url) == {}
