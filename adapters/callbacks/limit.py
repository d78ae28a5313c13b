"""The rate limit on one channel's callbacks. Only those that are verified meet it."""

import time
from collections import OrderedDict

_PER_SECOND, _BURST, _REMEMBERED = 500, 5000, 10_000


class _Bucket:
    def __init__(self) -> None:
        self._tokens, self._at = float(_BURST), time.monotonic()

    def take(self) -> bool:
        now = time.monotonic()
        self._tokens, self._at = min(self._tokens + (now - self._at) * _PER_SECOND, _BURST), now
        if self._tokens < 1:
            return False
        self._tokens -= 1
        return True


class CallbackLimit:
    """Copies of a recent callback have a bucket of their own, so a captured one starves no other."""

    def __init__(self) -> None:
        self._new, self._copies = _Bucket(), _Bucket()
        self._recent: OrderedDict[str, None] = OrderedDict()

    def admits(self, digest: str) -> bool:
        if digest in self._recent:
            self._recent.move_to_end(digest)
            return self._copies.take()
        if not self._new.take():
            return False
        self._recent[digest] = None
        if len(self._recent) > _REMEMBERED:
            self._recent.popitem(last=False)
        return True
