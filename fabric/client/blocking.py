"""A `Fabric` for code with no event loop, such as Django views and scripts."""

import asyncio
import os
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack
from decimal import Decimal
from typing import Any, Generic, Self, TypeVar, Unpack, overload

from reach_fabric.fabric.agent import Agent
from reach_fabric.fabric.client.asked import Asked
from reach_fabric.fabric.client.blocking_campaigns import SyncCampaigns
from reach_fabric.fabric.client.blocking_inbox import SyncInbox
from reach_fabric.fabric.client.blocking_people import SyncPeople
from reach_fabric.fabric.client.blocking_replies import SyncReplies
from reach_fabric.fabric.client.connect import connect
from reach_fabric.fabric.client.fabric import Fabric
from reach_fabric.fabric.client.reports import DeliveryReport
from reach_fabric.fabric.client.search import TaskFilter, TaskPage
from reach_fabric.fabric.client.task import Task
from reach_fabric.fabric.client.tools import Tools
from reach_fabric.fabric.history.blocking import SyncHistory
from reach_fabric.protocols.alerts import Alert
from reach_fabric.protocols.content import Answer, Message, Question
from reach_fabric.protocols.delivery import DeliveryRecord
from reach_fabric.protocols.errors import Rejected, Unconfirmed
from reach_fabric.protocols.events import Event, Status, TaskTree
from reach_fabric.protocols.health import Overview
from reach_fabric.protocols.options import Options
from reach_fabric.protocols.reports import Report, ReportQuery

P = TypeVar("P")
R = TypeVar("R")
T = TypeVar("T")

# A forked child shares its parent's sockets and poller. Collecting them would disturb the parent.
_inherited: list[object] = []
_lock = threading.Lock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.Lock()


os.register_at_fork(after_in_child=_renew_lock)


class _Line:
    """One process's connection, on an event loop in a thread of its own."""

    def __init__(self, redis_url: str | None, app: str | None) -> None:
        self.pid, self._stack = os.getpid(), AsyncExitStack()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="reach-fabric", daemon=True)
        self._thread.start()
        try:
            self.fabric = self.wait(self._stack.enter_async_context(connect(redis_url, app=app)))
        except BaseException:
            self.close()
            raise

    def wait(self, work: Awaitable[T]) -> T:
        async def awaited() -> T:
            return await work

        future = asyncio.run_coroutine_threadsafe(awaited(), self._loop)
        try:
            return future.result()
        finally:
            future.cancel()

    def close(self) -> None:
        self.wait(self._stack.aclose())
        self.wait(self._loop.shutdown_asyncgens())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


class SyncFabric:
    """Safe to share between threads. After a fork, the child connects afresh on first use."""

    def __init__(self, redis_url: str | None, app: str | None) -> None:
        self._app = app
        self._line: _Line | None = _Line(redis_url, app)
        self.redis_url = self._line.fabric.redis_url
        self.people, self.inbox = SyncPeople(self), SyncInbox(self)
        self.campaigns = SyncCampaigns(self)
        self.replies = SyncReplies(self)
        self.history = SyncHistory(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with _lock:
            line, self._line = self._line, None
        if line and line.pid == os.getpid():
            line.close()
        elif line:
            _inherited.append(line)

    def _current(self) -> _Line:
        with _lock:
            if self._line is None:
                raise Rejected("this fabric is closed")
            if self._line.pid != os.getpid():
                _inherited.append(self._line)
                self._line = _Line(self.redis_url, self._app)
            return self._line

    def _run(self, work: Callable[[Fabric], Awaitable[T]]) -> T:
        line = self._current()
        try:
            return line.wait(work(line.fabric))
        except Unconfirmed as error:
            repeat = error.repeat
            error.repeat = lambda: self._blocking(self._run(lambda _: repeat()))
            raise

    def _blocking(self, value: Any) -> Any:
        return SyncTask(self, value.id, value._codec) if isinstance(value, Task) else value

    @overload
    def ask(self, address: Agent[P, R], payload: P, **options: Unpack[Options]) -> R: ...
    @overload
    def ask(self, address: str, payload: Question[R], **options: Unpack[Options]) -> Answer[R]: ...  # type: ignore[overload-overlap]
    @overload
    def ask(self, address: str, payload: Message, **options: Unpack[Options]) -> DeliveryRecord: ...
    @overload
    def ask(self, address: str, payload: object = None, **options: Unpack[Options]) -> Any: ...
    def ask(self, address: Any, payload: Any = None, **options: Unpack[Options]) -> Any:
        return self._run(lambda fabric: fabric.ask(address, payload, **options))

    @overload
    def submit(self, address: Agent[P, R], payload: P, **options: Unpack[Options]) -> "SyncTask[R]": ...
    @overload
    def submit(  # type: ignore[overload-overlap]
        self, address: str, payload: Question[R], **options: Unpack[Options]
    ) -> "SyncTask[Answer[R]]": ...
    @overload
    def submit(
        self, address: str, payload: Message, **options: Unpack[Options]
    ) -> "SyncTask[DeliveryRecord]": ...
    @overload
    def submit(self, address: str, payload: object = None, **options: Unpack[Options]) -> "SyncTask[Any]": ...
    def submit(self, address: Any, payload: Any = None, **options: Unpack[Options]) -> Any:
        return self._blocking(self._run(lambda fabric: fabric.submit(address, payload, **options)))

    @overload
    def tell(self, address: Agent[P, Any], payload: P, **options: Unpack[Options]) -> None: ...
    @overload
    def tell(self, address: str, payload: object = None, **options: Unpack[Options]) -> None: ...
    def tell(self, address: Any, payload: Any = None, **options: Unpack[Options]) -> None:
        self._run(lambda fabric: fabric.tell(address, payload, **options))

    @overload
    def task(self, task_id: str) -> "SyncTask[Any]": ...
    @overload
    def task(self, task_id: str, agent: Agent[Any, R]) -> "SyncTask[R]": ...
    def task(self, task_id: str, agent: Any = None) -> Any:
        return self._blocking(self._current().fabric.task(task_id, agent))

    def tasks(self, *, limit: int = 50, after: str | None = None, **wanted: Unpack[TaskFilter]) -> TaskPage:
        return self._run(lambda fabric: fabric.tasks(limit=limit, after=after, **wanted))

    def state(self, agent: Agent[Any, Any] | str, key: str) -> Any:
        return self._run(lambda fabric: fabric.state(agent, key))

    def forget(self, agent: Agent[Any, Any] | str, key: str) -> None:
        self._run(lambda fabric: fabric.forget(agent, key))

    def review(self, limit: int = 100, skip: int = 0) -> "list[SyncTask[Any]]":
        return [self._blocking(task) for task in self._run(lambda fabric: fabric.review(limit, skip))]

    def record(
        self,
        task_id: str,
        event: str,
        value: float | Decimal | None = None,
        *,
        idempotency_key: str | None = None,
    ) -> None:
        self._run(lambda fabric: fabric.record(task_id, event, value, idempotency_key=idempotency_key))

    def report(self, name: str = "funnel", /, **query: Unpack[ReportQuery]) -> Report:
        return self._run(lambda fabric: fabric.report(name, **query))

    def alerts(self, limit: int = 100) -> list[Alert]:
        return self._run(lambda fabric: fabric.alerts(limit))

    def delivery(self, task_id: str) -> DeliveryReport:
        return self._run(lambda fabric: fabric.delivery(task_id))

    def deliveries(self, person: str, limit: int = 20) -> list[DeliveryReport]:
        return self._run(lambda fabric: fabric.deliveries(person, limit))

    def overview(self) -> Overview:
        return self._run(Fabric.overview)

    def pause(self, *addresses: Agent[Any, Any] | str) -> None:
        self._run(lambda fabric: fabric.pause(*addresses))

    def resume(self, *addresses: Agent[Any, Any] | str) -> None:
        self._run(lambda fabric: fabric.resume(*addresses))

    def scale(
        self, address: Agent[Any, Any] | str, replicas: int | tuple[int, int] | range | str | None
    ) -> None:
        self._run(lambda fabric: fabric.scale(address, replicas))

    def tools(self) -> Tools:
        """For their schemas. Run one with `call_tool`."""
        return self._run(Fabric.tools)

    def call_tool(self, name: str, arguments: dict[str, Any] | str, **options: Unpack[Options]) -> Any:
        async def call(fabric: Fabric) -> Any:
            return await (await fabric.tools()).call(name, arguments, **options)

        return self._run(call)


class SyncTask(Generic[R]):
    """A `Task` whose methods block."""

    def __init__(self, fabric: SyncFabric, task_id: str, codec: Any) -> None:
        self.id, self._fabric, self._codec = task_id, fabric, codec

    def _run(self, work: Callable[[Task[R]], Awaitable[T]]) -> T:
        return self._fabric._run(lambda fabric: work(Task(fabric._session, self.id, self._codec)))

    def result(self, timeout: float | None = None) -> R:
        return self._run(lambda task: task.result(timeout))

    def events(self, after: int | None = None, *, tree: bool = False) -> Iterator[Event]:
        line = self._fabric._current()
        stream: AsyncIterator[Event] = Task(line.fabric._session, self.id, self._codec).events(
            after, tree=tree
        )
        while event := line.wait(anext(stream, None)):
            yield event

    def status(self) -> Status:
        return self._run(Task.status)

    def tree(self) -> TaskTree:
        return self._run(Task.tree)

    def trace_url(self) -> str | None:
        return self._run(Task.trace_url)

    def question(self) -> Asked | None:
        return self._run(Task.question)

    def answer(self, answer: object, *, cursor: int | None = None) -> None:
        self._run(lambda task: task.answer(answer, cursor=cursor))

    def cancel(self) -> bool:
        return self._run(Task.cancel)

    def replay(self) -> bool:
        return self._run(Task.replay)

    def discard(self) -> bool:
        return self._run(Task.discard)


def connect_sync(redis_url: str | None = None, *, app: str | None = None) -> SyncFabric:
    """Like `connect`, with blocking methods. Close it, or use it in a `with` block."""
    return SyncFabric(redis_url, app)
