"""A caller's view of a running app."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from decimal import Decimal
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack, overload

from reach_fabric.fabric.agent import Agent
from reach_fabric.fabric.audiences.client import Campaigns
from reach_fabric.fabric.client.inbox import Inbox
from reach_fabric.fabric.client.owned import OwnedTask, require_owner
from reach_fabric.fabric.client.reports import DeliveryReport
from reach_fabric.fabric.client.search import TaskFilter, TaskPage, search
from reach_fabric.fabric.client.sender import Request, Sender, target_of
from reach_fabric.fabric.client.task import Task
from reach_fabric.fabric.history.client import History, record
from reach_fabric.fabric.people.client import People
from reach_fabric.fabric.session import Session, settle_trouble
from reach_fabric.fabric.store.alerts import latest_alerts
from reach_fabric.fabric.store.control import Control
from reach_fabric.fabric.store.link import settle
from reach_fabric.fabric.target import plain_json
from reach_fabric.protocols.alerts import Alert
from reach_fabric.protocols.envelope import Envelope
from reach_fabric.protocols.errors import Rejected
from reach_fabric.protocols.health import Overview
from reach_fabric.protocols.identity import derived_id, random_id
from reach_fabric.protocols.limits import Replicas
from reach_fabric.protocols.options import Options, check_count, check_text
from reach_fabric.protocols.reports import Report, ReportQuery

if TYPE_CHECKING:
    from reach_fabric.fabric.replies.client import Replies

P = TypeVar("P")
R = TypeVar("R")


class Fabric(Sender):
    """Made by `app.run()`, `app.test()` or `connect()`."""

    _owner: str | None = None
    _confined_to: str | None = None

    def __init__(self, session: Session, agents: Mapping[str, Agent[Any, Any]] | None = None) -> None:
        self._session, self._agents = session, agents or {}
        # Where the agent is at hand, a payload sent to its name is checked before it is stored.
        self._named = {
            name: replace(agent.target, result=plain_json("the result"))
            for name, agent in (agents or {}).items()
        }

    def acting_for(self, owner: str, *, sees_all: bool = False) -> Self:
        """A view for one caller of a door. What it sends is theirs, and its idempotency keys are their own.

        Unless it `sees_all`, nothing that takes or lists task ids finds another's. No more is confined.
        """
        view = copy(self)
        view._owner = check_text("an owner", owner, self._session.limits)
        view._confined_to = None if sees_all else owner
        return view

    @property
    def redis_url(self) -> str:
        """For `connect` in another process."""
        return self._session.store.link.url

    @property
    def people(self) -> People:
        """The directory of those whom `person:ID` reaches."""
        return People(self._session)

    @property
    def campaigns(self) -> Campaigns:
        """Messages to an `audience:EXPRESSION`."""
        return Campaigns(self)

    @property
    def history(self) -> History:
        """The archive of finished tasks and delivery events."""
        return History(self._session)

    @property
    def inbox(self) -> Inbox:
        """People's in-app messages."""
        return Inbox(self._session)

    @property
    def replies(self) -> "Replies":
        """People's open questions, and a way in for what they answer and write on your own pages."""
        from reach_fabric.fabric.replies.answering import results_of
        from reach_fabric.fabric.replies.client import Replies

        return Replies(self._session, results_of(self._agents.values()))

    @overload
    async def tell(self, address: Agent[P, Any], payload: P, **options: Unpack[Options]) -> None: ...
    @overload
    async def tell(self, address: str, payload: object = None, **options: Unpack[Options]) -> None: ...
    async def tell(self, address: object, payload: object = None, **options: Unpack[Options]) -> None:
        """Send one way. Returns once the envelope is stored."""
        await self._submit(self._request(address, payload, options))

    @overload
    def task(self, task_id: str) -> Task[Any]: ...
    @overload
    def task(self, task_id: str, agent: Agent[Any, R]) -> Task[R]: ...
    def task(self, task_id: str, agent: Agent[Any, Any] | None = None) -> Task[Any]:
        """A handle on a stored task. Name its agent to get a typed result rather than plain JSON."""
        check_text("a task id", task_id, self._session.limits)
        codec = agent.target.result if agent else plain_json("the result")
        if self._confined_to:
            return OwnedTask(self._session, task_id, codec, self._confined_to)
        return Task(self._session, task_id, codec)

    async def tasks(
        self, *, limit: int = 50, after: str | None = None, **wanted: Unpack[TaskFilter]
    ) -> TaskPage:
        """The stored root tasks that match, newest first, with the unfinished before the finished."""
        return await search(self._session, self._confined_to, wanted, limit, after)

    async def delivery(self, task_id: str) -> DeliveryReport:
        await self._require_own(task_id)
        return await super().delivery(task_id)

    async def record(
        self,
        task_id: str,
        event: str,
        value: float | Decimal | None = None,
        *,
        idempotency_key: str | None = None,
    ) -> None:
        """Note what came of a task, even of one long trimmed. Each call counts, or each key once."""
        await self._require_own(task_id)
        await record(self._session, task_id, event, value, idempotency_key)

    async def _require_own(self, task_id: str) -> None:
        if self._confined_to:
            await require_owner(self._session, self.task(task_id).id, self._confined_to)

    async def state(self, agent: Agent[Any, Any] | str, key: str) -> Any:
        """The committed state of a key. A key with none gives the default, or None if `agent` is a name."""
        limits = self._session.limits
        stored = await self._session.store.state(
            target_of(agent, limits).address, check_text("key", key, limits)
        )
        if isinstance(agent, Agent) and agent.state:
            return agent.state.decode(stored) if stored else agent.policy.state()
        return plain_json("the state").decode(stored or "null")

    async def forget(self, agent: Agent[Any, Any] | str, key: str) -> None:
        """Delete a key's state, once the tasks already queued for that key have ended."""
        limits = self._session.limits
        target = target_of(agent, limits)
        envelope = Envelope("forget", random_id(), target.address, "null", check_text("key", key, limits))
        await self._ask(Request(target, envelope, None, None))

    async def review(self, limit: int = 100, skip: int = 0) -> list[Task[Any]]:
        """The failures that are kept until each is replayed or discarded, oldest first."""
        if limit < 1 or skip < 0:
            raise Rejected("limit must be at least 1, and skip at least 0")
        return [self.task(task_id) for task_id in await self._session.store.review(skip, limit)]

    async def report(self, name: str = "funnel", /, **query: Unpack[ReportQuery]) -> Report:
        """One of the reports over the history, of everybody's tasks."""
        from reach_fabric.fabric.reports.client import report

        return await report(self._session, name, **query)

    async def alerts(self, limit: int = 100) -> list[Alert]:
        """The latest alerts, the newest first."""
        return await latest_alerts(self._session.store, check_count("limit", limit, 1000))

    async def overview(self) -> Overview:
        """Every agent and channel with its backlog and hosts, and the app's totals."""
        return await self._session.store.overview()

    async def pause(self, *addresses: Agent[Any, Any] | str) -> None:
        """Start no more tasks at these agents or channels, or at any. They are still accepted, and wait."""
        await self._set_paused(addresses, True)

    async def resume(self, *addresses: Agent[Any, Any] | str) -> None:
        await self._set_paused(addresses, False)

    async def _set_paused(self, addresses: Sequence[Agent[Any, Any] | str], paused: bool) -> None:
        names = [target_of(address, self._session.limits).address for address in addresses]
        for name in names or [queue.address for queue in (await self.overview()).queues]:
            await Control(self._session.store).pause(name, paused)

    async def scale(
        self, address: Agent[Any, Any] | str, replicas: int | tuple[int, int] | range | str | None
    ) -> None:
        """Run this many replicas, or with None those that the code declares."""
        try:
            wanted = None if replicas is None else Replicas.parse(replicas)
        except ValueError as error:
            raise Rejected(str(error)) from None
        await Control(self._session.store).scale(target_of(address, self._session.limits).address, wanted)

    def _request(self, address: object, payload: object, options: Mapping[str, Any]) -> Request:
        if self._named and isinstance(address, str):
            address = self._named.get(address, address)
        request = super()._request(address, payload, options)
        request.envelope.id = random_id()
        if self._owner:
            request.envelope.owner = self._owner
            if request.idempotency_key:
                request.idempotency_key = derived_id(self._owner, request.idempotency_key)
        request.hold_idempotency_key()
        self._session.tracing.mark_send(request.envelope)
        return request

    async def _submit(self, request: Request) -> Task[Any]:
        stored = self._session.loop.create_future()
        self._session.store.post(request.envelope, False, partial(settle, stored))
        return await self._task_for(request, await stored)

    async def _task_for(self, request: Request, verdict: Any) -> Task[Any]:
        task_id = request.envelope.id
        if verdict != 0:
            task_id = await self._session.store.confirmed(verdict, task_id, partial(self._submit, request))
        return Task(self._session, task_id, request.target.result)

    async def _ask(self, request: Request) -> Envelope:
        session, task_id = self._session, request.envelope.id
        ended = session.loop.create_future()
        session.store.post(request.envelope, True, partial(settle_trouble, ended))
        session.outcomes.add(task_id, ended)
        try:
            outcome = await ended
        except BaseException:
            session.outcomes.discard(task_id, ended)
            raise
        if isinstance(outcome, Envelope):
            return outcome
        session.outcomes.discard(task_id, ended)
        return await (await self._task_for(request, outcome))._outcome()
