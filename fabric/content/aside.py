"""Converting long words can take a second, for which other mail must not wait."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar, TypeVarTuple

from reach_fabric.protocols.content import Message, Variant

_LONGEST_IN_PLACE = 8000
"""Characters."""

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


@cache
def _threads() -> ThreadPoolExecutor:
    """Few, since each competes with the event loop for the interpreter."""
    return ThreadPoolExecutor(2, thread_name_prefix="reach-content")


async def aside(work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    return await asyncio.get_running_loop().run_in_executor(_threads(), work, *arguments)


def _length(words: Message | Variant) -> int:
    return len(words.text or "") + len(words.markdown or "") + len(words.html or "")


async def aside_if_long(message: Message, work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """`work` may convert the message's words."""
    length = _length(message)
    if message.variants:
        length += sum(map(_length, message.variants))
    return work(*arguments) if length <= _LONGEST_IN_PLACE else await aside(work, *arguments)
