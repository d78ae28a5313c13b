"""A handler's branches: the asyncio tasks that it starts, and whether any of them is working.

Every step of a branch passes through `Branch`. That is how a handler that has given up its slot is
made to take one again before any of its code runs, whatever woke it.
"""

import asyncio
import gc
from collections.abc import Coroutine, Iterator
from contextvars import ContextVar
from types import AsyncGeneratorType, CodeType, CoroutineType, GeneratorType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from reach_fabric.fabric.host.slots import Activity

current_activity: "ContextVar[Activity | None]" = ContextVar("current_activity", default=None)

# Where a task waits only for what other tasks do: for their call to work, or for anything else.
_SUMMONS = ("Queue.get", "Event.wait", "Condition.wait")
_JOINS = frozenset(
    {
        *("_wait", "wait_for", "_cancel_and_wait", "TaskGroup.__aexit__", "TaskGroup._aexit"),
        *("Queue.put", *_SUMMONS),
        *("Lock.acquire", "Semaphore.acquire", "CapacityLimiter.acquire_on_behalf_of"),
    }
)
_FRAMES = (CoroutineType, GeneratorType, AsyncGeneratorType)


class Branch(Coroutine[Any, Any, Any]):
    __slots__ = ("_awaiting", "_coroutine", "_may_serve", "_postponed", "_serves", "activity", "is_waiting")

    def __init__(
        self, coroutine: Coroutine[Any, Any, Any], activity: "Activity", *, is_root: bool = False
    ) -> None:
        self._may_serve, self._serves = not is_root, False
        self._coroutine, self.activity = coroutine, activity
        self._awaiting: Any = None
        self._postponed: BaseException | None = None
        self.is_waiting = False
        """Whether it waits for the fabric: a subtask, a person or a timer."""
        activity.unsure.add(self)

    def send(self, value: Any) -> Any:
        activity = self.activity
        if not activity.may_run and not self._serves_others() and (gate := activity.gate()) is not None:
            gate._asyncio_future_blocking = True
            self._awaiting = None
            activity.unsure.add(self)
            return gate
        slots = activity.slots
        outer, slots.stepping = slots.stepping, self
        activity.steps += 1
        try:
            if self._postponed is None:
                self._awaiting = awaiting = self._coroutine.send(value)
            else:
                error, self._postponed = self._postponed, None
                self._awaiting = awaiting = self._coroutine.throw(error)
        except BaseException:
            activity.unsure.discard(self)
            raise
        finally:
            slots.stepping = outer
            if activity.waits:
                slots.reconsider(activity)
        if self.is_waiting:
            activity.unsure.discard(self)
        else:
            activity.unsure.add(self)
        return awaiting

    def throw(self, error: Any, value: Any = None, traceback: Any = None) -> Any:
        self._postponed = value or (error() if isinstance(error, type) else error)
        return self.send(None)

    def close(self) -> None:
        self._coroutine.close()

    def __await__(self) -> Any:
        return self._coroutine.__await__()

    def __getattr__(self, name: str) -> Any:
        # asyncio and anyio inspect a task's coroutine.
        return getattr(self._coroutine, name)

    def _serves_others(self) -> bool:
        """A worker that one handler started for all needs no slot, since those it serves may fill them all.

        It shows itself by being woken from a queue or an event while its own handler rests.
        """
        if self._may_serve and not self._serves and self._awaiting is not None and not self.is_waiting:
            *_, innermost = _await_chain(self._coroutine)
            self._serves = self._postponed is None and innermost.co_qualname in _SUMMONS
        return self._serves

    def only_joins(self) -> bool:
        """Whether it is blocked on other tasks rather than on work of its own, such as a socket."""
        awaiting = self._awaiting
        if awaiting is None or awaiting.done():
            return False
        if isinstance(awaiting, asyncio.Task) or type(awaiting).__name__ == "_GatheringFuture":
            return True
        if any(
            "shield." in getattr(callback, "__qualname__", "") for callback, _ in awaiting._callbacks or ()
        ):
            return True
        names = [code.co_qualname for code in _await_chain(self._coroutine)]
        # anyio reads sockets by waiting on an Event.
        return names[-1] in _JOINS and not any("Socket" in name for name in names)


def _await_chain(awaitable: Any) -> Iterator[CodeType]:
    while awaitable is not None:
        if isinstance(awaitable, CoroutineType):
            yield awaitable.cr_code
            awaitable = awaitable.cr_await
        elif isinstance(awaitable, GeneratorType):
            yield awaitable.gi_code
            awaitable = awaitable.gi_yieldfrom
        elif isinstance(awaitable, AsyncGeneratorType):
            yield awaitable.ag_code
            awaitable = awaitable.ag_await
        else:
            # The object behind `async for` does not expose its generator.
            awaitable = next(
                (held for held in gc.get_referents(awaitable) if isinstance(held, _FRAMES)), None
            )


class _BranchFactory:
    def __init__(self, inner: Any) -> None:
        self._inner = inner

    def __call__(self, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> Any:
        context = options.get("context")
        activity = current_activity.get() if context is None else context.get(current_activity)
        if activity is not None and not activity.is_over and isinstance(coroutine, CoroutineType):
            coroutine = Branch(coroutine, activity)
        if self._inner:
            return self._inner(loop, coroutine, **options)
        return asyncio.Task(coroutine, loop=loop, **options)


def follow_branches(loop: asyncio.AbstractEventLoop) -> None:
    if not isinstance(factory := loop.get_task_factory(), _BranchFactory):
        loop.set_task_factory(_BranchFactory(factory))
