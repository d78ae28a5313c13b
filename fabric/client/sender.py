"""`ask` and `submit`, which read the same for a caller and inside a handler."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Mapping
from typing import Any, TypeVar, Unpack, overload

from msgspec import Struct

from reach_fabric.fabric.agent import Agent
from reach_fabric.fabric.client.reports import DeliveryReport, report_on, reports_for
from reach_fabric.fabric.client.task import Task
from reach_fabric.fabric.client.tools import Tools
from reach_fabric.fabric.client.views import result_of
from reach_fabric.fabric.session import Session
from reach_fabric.fabric.target import Target, answer_codec, message_codec, target_named
from reach_fabric.protocols.address import AUDIENCE, split_reply
from reach_fabric.protocols.content import Answer, Message, Question
from reach_fabric.protocols.delivery import DeliveryRecord
from reach_fabric.protocols.envelope import Envelope
from reach_fabric.protocols.errors import Rejected
from reach_fabric.protocols.health import HealthTable
from reach_fabric.protocols.identity import derived_id
from reach_fabric.protocols.limits import Limits
from reach_fabric.protocols.options import Options, apply_options, check_text, terms_of
from reach_fabric.protocols.templates import Templates

P = TypeVar("P")
R = TypeVar("R")


class Request(Struct, gc=False):
    """A checked request. Its envelope has no id yet."""

    target: Target[Any, Any]
    envelope: Envelope
    value: Any
    idempotency_key: str | None
    unfilled: Rejected | None = None
    """Why its template cannot be filled in, which is no matter if an earlier run had it accepted."""

    def canonical(self) -> bytes:
        content = self.target.payload.canonical(self.value, self.envelope.body or "null")
        return content + self.envelope.via.encode() if self.envelope.via else content

    def fill_template(self, templates: Templates, limits: Limits) -> None:
        """`value` stays as it was asked, so that a rerun finds the request whatever the template says now."""
        if self.target.payload is message_codec() and self.value.template:
            from reach_fabric.fabric.content.templates import filled_in

            self.envelope.body = self.target.payload.dump(filled_in(self.value, templates), limits)

    def hold_idempotency_key(self) -> None:
        """Have the store remember the key for a day, for this address and all senders."""
        if self.idempotency_key:
            terms = terms_of(self.envelope)
            terms.once = derived_id(self.envelope.to, self.idempotency_key)
            terms.digest = derived_id(self.envelope.key, content=self.canonical())


def target_of(address: object, limits: Limits) -> Target[Any, Any]:
    if isinstance(address, Agent):
        return address.target
    if isinstance(address, Target):
        return address
    if not isinstance(address, str):
        raise Rejected(f"an address is an agent or a string, not {type(address).__name__}")
    return target_named(check_text("an address", address, limits))


def make_request(
    target: Target[Any, Any], payload: object, options: Mapping[str, Any], limits: Limits
) -> Request:
    value = target.payload.validate(payload)
    envelope = Envelope("dispatch", "", target.address, target.payload.dump(value, limits))
    if target.payload is message_codec():
        envelope.to, envelope.via = split_reply(target.address)
        if isinstance(value, Question):
            if target.address.startswith(AUDIENCE):
                raise Rejected("an audience takes a message, not a question")
            _check_schema(value)
            target = Target(target.address, target.payload, answer_codec(value))
    if not options:
        return Request(target, envelope, value, None)
    apply_options(envelope, options, limits)
    return Request(target, envelope, value, options.get("idempotency_key"))


def _check_schema(question: Question[Any]) -> None:
    if question.schema is not None and question.value_type is None:
        from reach_fabric.fabric.replies.checking import check_schema

        check_schema(question.schema)


class Sender(ABC):
    _session: Session
    _reruns = False
    """Whether it may be repeating a request. If so, it raises `Request.unfilled` itself."""

    @overload
    async def ask(self, address: Agent[P, R], payload: P, **options: Unpack[Options]) -> R: ...
    @overload
    async def ask(self, address: Target[P, R], payload: P, **options: Unpack[Options]) -> R: ...
    @overload
    async def ask(self, address: str, payload: Question[R], **options: Unpack[Options]) -> Answer[R]: ...  # type: ignore[overload-overlap]
    @overload
    async def ask(self, address: str, payload: Message, **options: Unpack[Options]) -> DeliveryRecord: ...
    @overload
    async def ask(self, address: str, payload: object = None, **options: Unpack[Options]) -> Any: ...
    async def ask(self, address: object, payload: object = None, **options: Unpack[Options]) -> Any:
        """Send a task and wait for its result. Raises `TaskFailed` if it ends without one."""
        request = self._request(address, payload, options)
        return result_of(await self._ask(request), request.target.result)

    @overload
    async def submit(self, address: Agent[P, R], payload: P, **options: Unpack[Options]) -> Task[R]: ...
    @overload
    async def submit(  # type: ignore[overload-overlap]
        self, address: str, payload: Question[R], **options: Unpack[Options]
    ) -> Task[Answer[R]]: ...
    @overload
    async def submit(
        self, address: str, payload: Message, **options: Unpack[Options]
    ) -> Task[DeliveryRecord]: ...
    @overload
    async def submit(self, address: str, payload: object = None, **options: Unpack[Options]) -> Task[Any]: ...
    async def submit(self, address: object, payload: object = None, **options: Unpack[Options]) -> Task[Any]:
        """Send a task now, and return once it is stored."""
        return await self._submit(self._request(address, payload, options))

    async def tools(self) -> Tools:
        """The agents and channels that are up now, ready to hand to a model."""
        return Tools.described(await self._session.store.tools(), self._call_tool)

    async def health(self) -> HealthTable:
        """The health aggregator's latest table, by address. It is empty while there is none."""
        return await self._session.health()

    async def delivery(self, task_id: str) -> DeliveryReport:
        """What has become of a message so far."""
        return await report_on(self._session, task_id)

    async def deliveries(self, person: str, limit: int = 20) -> list[DeliveryReport]:
        """The same for a person's latest messages, the newest first."""
        return await reports_for(self._session, person, limit)

    async def _call_tool(self, name: str, address: str, keyed: bool, payload: Any, options: Options) -> Any:
        with self._session.tracing.tool(name):
            return await self.ask(address, payload, **options)

    def _request(self, address: object, payload: object, options: Mapping[str, Any]) -> Request:
        limits = self._session.limits
        request = make_request(target_of(address, limits), payload, options, limits)
        try:
            request.fill_template(self._session.settings.templates, limits)
        except Rejected as error:
            if not self._reruns:
                raise
            request.unfilled = error
        return request

    @abstractmethod
    def _ask(self, request: Request) -> Awaitable[Envelope]: ...

    @abstractmethod
    async def _submit(self, request: Request) -> Task[Any]: ...
