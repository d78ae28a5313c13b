"""A campaign converts the same words for every member, which would be most of its work."""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Protocol, TypeVar

_KEPT, _LONGEST_KEPT = 32, 200_000


class _Words(Protocol):
    def __len__(self) -> int: ...
    def __hash__(self) -> int: ...


WordsT = TypeVar("WordsT", bound=_Words)
T = TypeVar("T")


def remembered(convert: Callable[[WordsT], T]) -> Callable[[WordsT], T]:
    """The latest results are shared, so nobody may change one. Those for long texts are not kept."""
    cached = lru_cache(_KEPT)(convert)

    @wraps(convert)
    def recall(words: WordsT, /) -> T:
        return cached(words) if len(words) <= _LONGEST_KEPT else convert(words)

    return recall
