"""Drives the script directly, as any number of processes, and collects the notices of each tick."""

from collections import Counter

import msgspec
import redis

from reach_fabric.fabric.store import script
from reach_fabric.fabric.store.batches import pack, unpack
from reach_fabric.fabric.store.records import Notice

PREFIX = script.key_prefix("model")


class Driver:
    def __init__(self, url):
        self.redis = redis.Redis.from_url(url, protocol=2)
        self.redis.flushall()
        self.redis.function_load(script.LIBRARY, replace=True)
        self._inboxes = self.redis.pubsub()
        self._inboxes.psubscribe("*")
        self._inboxes.get_message(timeout=5)
        self._batches = Counter()
        self.notices = []
        """(process, notice) pairs, for whoever reads them to clear."""

    def close(self):
        self._inboxes.close()
        self.redis.close()

    def tick(self, process, *operations, batch=None, follows=False):
        """`batch` repeats an earlier batch's number."""
        if batch is None and any(operation[0] in script.WRITES for operation in operations):
            batch = self._batches[process] = self._batches[process] + 1
        self.last_batch = batch or 0
        packed = b"".join(map(pack, operations))
        verdicts = unpack(
            self.redis.fcall(script.FUNCTION, 1, PREFIX, process, self.last_batch, int(follows), packed)
        )
        self.redis.publish("end of tick", "")
        while (message := self._inboxes.get_message(timeout=5))["channel"] != b"end of tick":
            recipient = message["channel"].decode().rpartition(":")[2]
            self.notices += [
                (recipient, n) for n in msgspec.msgpack.decode(message["data"], type=list[Notice])
            ]
        assert not [
            verdict
            for verdict in verdicts
            if isinstance(verdict, dict) and verdict.get("refused") == "broken"
        ]
        return verdicts

    def keys(self):
        return {
            key.decode().removeprefix(PREFIX) for key in self.redis.scan_iter() if self.redis.ttl(key) < 0
        }
