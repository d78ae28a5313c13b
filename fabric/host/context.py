"""What a handler can do besides return."""

from collections.abc import Awaitable, Callable, Mapping
from itertools import count
from typing import TYPE_CHECKING, Any, Generic, Unpack, overload

from typing_extensions import TypeVar

from reach_fabric.fabric.agent import Agent
from reach_fabric.fabric.client.sender import Request, Sender
from reach_fabric.fabric.client.task import Task
from reach_fabric.fabric.client.views import result_of
from reach_fabric.fabric.host.caller import ask_caller
from reach_fabric.fabric.host.journal import Journal, current_step
from reach_fabric.fabric.host.reporter import Reporter
from reach_fabric.fabric.host.steps import run_step
from reach_fabric.fabric.host.subtask import Subtask
from reach_fabric.fabric.people.lookup import Lookup
from reach_fabric.fabric.store.records import HandoffRecord
from reach_fabric.fabric.target import plain_json
from reach_fabric.protocols.address import PERSON, is_for_people
from reach_fabric.protocols.content import Answer, Question
from reach_fabric.protocols.envelope import Envelope, Priority, Terms
from reach_fabric.protocols.errors import Rejected, TaskFailed
from reach_fabric.protocols.identity import derived_id
from reach_fabric.protocols.limits import Limits
from reach_fabric.protocols.options import Options, When, check_amount, check_follower, milliseconds, terms_of
from reach_fabric.protocols.wording import clip, suggest

if TYPE_CHECKING:
    from reach_fabric.fabric.host.attempt import Attempt

# With Any for a default, mypy could not tell an async handler from a plain one.
S_co = TypeVar("S_co", covariant=True, default=object)
P = TypeVar("P")
R = TypeVar("R")

_LONGEST_NOTE = 10_000
_COMMIT_PAYLOADS = 4
"""The messages of one commit may together be this many times the largest payload."""


class Context(Sender, Generic[S_co]):
    """A plain function, in its thread, can use all of it that needs no `await`."""

    state: S_co
    """This key's state, for an agent declared with `state=`. Changes commit with the result."""

    _reruns = True
    _told_bytes = 0
    _follower: tuple[str, str | None] = "", None
    _receiving: frozenset[int] = frozenset()

    def __init__(self, attempt: "Attempt") -> None:
        self._attempt, self._session = attempt, attempt.session

    @property
    def task_id(self) -> str:
        return self._attempt.envelope.id

    @property
    def address(self) -> str:
        """Where the task is now."""
        return self._attempt.envelope.to

    @property
    def key(self) -> str | None:
        return self._attempt.envelope.key

    @property
    def attempt(self) -> int:
        """1, plus this agent's failures and crashes on this task."""
        return self._attempt.envelope.attempt

    @property
    def sender(self) -> str | None:
        """The agent that sent it, an address that replies to the person who did, or None for a caller."""
        return self._attempt.envelope.sender

    @property
    def conversation(self) -> str:
        return self._attempt.envelope.conversation or self.task_id

    @property
    def priority(self) -> Priority:
        return self._attempt.envelope.priority or "normal"

    @property
    def handoffs(self) -> tuple[HandoffRecord, ...]:
        """Who had this task before, why each gave it up, and their last progress; the earliest first."""
        return self._attempt.past.handoffs

    @property
    def people(self) -> Lookup:
        """The directory, to read. It is as it is now, also on a rerun."""
        return Lookup(self._session)

    @property
    def limits(self) -> Limits:
        return self._session.limits

    def progress(self, text: str, *, fraction: float | None = None, **details: Any) -> None:
        """Add a note to the task's events. `fraction` and `details` become its `data`."""
        if fraction is not None:
            details["fraction"] = check_amount("fraction", fraction)
        body = plain_json("the progress").dump(details, self.limits) if details else None
        text = clip(str(text), _LONGEST_NOTE)
        to, via = self._follower
        self._report(Envelope("progress", to=to, body=body, text=text, via=via))
        if self._attempt.span:
            shown = {} if fraction is None else {"fraction": details["fraction"]}
            self._attempt.span.add_event("progress", {"text": text, **shown})

    def forward_progress(self, address: str | None) -> None:
        """Send the notes that follow to this person or channel too, or with None to nobody."""
        self._follower = (
            ("", None) if address is None else check_follower("the address", address, self.limits)
        )

    def emit(self, data: object) -> None:
        """Add a token or any JSON value to the task's events."""
        self._report(Envelope("data", body=plain_json("the emitted data").dump(data, self.limits)))

    def _report(self, envelope: Envelope) -> None:
        attempt = self._attempt
        attempt.require_open()
        if attempt.reporter is None:
            attempt.reporter = Reporter(self._session.store, self._session.loop, attempt.envelope)
        attempt.reporter.add(envelope)

    @overload
    def tell(self, address: Agent[P, Any], payload: P, **options: Unpack[Options]) -> None: ...
    @overload
    def tell(self, address: str, payload: object = None, **options: Unpack[Options]) -> None: ...
    def tell(self, address: object, payload: object = None, **options: Unpack[Options]) -> None:
        """Send one way, together with this handler's result: once if it succeeds, else not at all."""
        attempt, limits = self._attempt, self.limits
        self._require_outside_step("tell")
        request = self._request(address, payload, options)
        if request.unfilled:
            raise request.unfilled
        request.hold_idempotency_key()
        tells = attempt.tells = attempt.tells or []
        self._told_bytes += len(request.envelope.body or "")
        if len(tells) >= limits.tells or self._told_bytes > _COMMIT_PAYLOADS * limits.payload:
            raise Rejected(
                f"one commit carries at most {limits.tells:,} messages (limits.tells) and "
                f"{_COMMIT_PAYLOADS * limits.payload:,} bytes. Use ctx.submit, or split the work."
            )
        request.envelope.id = derived_id("tell", self.task_id, len(tells))
        tells.append(request.envelope)

    @overload
    async def step(
        self,
        function: Callable[..., Awaitable[R]],
        /,
        *args: Any,
        idempotency_key: str | None = None,
        repeatable: bool = False,
        returns: Any = None,
        **kwargs: Any,
    ) -> R: ...
    @overload
    async def step(
        self,
        function: Callable[..., R],
        /,
        *args: Any,
        idempotency_key: str | None = None,
        repeatable: bool = False,
        returns: Any = None,
        **kwargs: Any,
    ) -> R: ...
    async def step(
        self,
        function: Callable[..., Any],
        /,
        *args: Any,
        idempotency_key: str | None = None,
        repeatable: bool = False,
        returns: Any = None,
        **kwargs: Any,
    ) -> Any:
        """Call `function` and store its result, which a rerun gets without calling it again.

        The result has the function's return annotation, or `returns`; with neither it is plain JSON.
        """
        if not callable(function):
            raise Rejected("a step is a function and its arguments: ctx.step(f, x), not ctx.step(f(x))")
        return await run_step(self._attempt, function, args, kwargs, idempotency_key, repeatable, returns)

    async def sleep(self, when: When) -> None:
        """Wait with no slot. A rerun waits only for what is left of the time."""
        delay, due = milliseconds("sleep", when)
        await self._ask_store(
            Envelope("sleep", to="timer:sleep", terms=Terms(delay=delay, due=due)), (delay, due)
        )

    async def spend(self, amount: float) -> None:
        """Reserve part of the tree's budget, before running up the cost. Raises `TaskFailed` past it."""
        terms = Terms(amount=check_amount("amount", amount))
        await self._ask_store(Envelope("spend", to="budget:spend", terms=terms), float(amount))

    async def limit(self, name: str, amount: int = 1) -> None:
        """Wait, with no slot, until the named rate has room for `amount` calls or tokens."""
        rates = self._session.settings.rates
        if name not in rates:
            raise Rejected(
                f"no rate is called {name!r}; define it under `rates` in the config. {suggest(name, rates)}"
            )
        rate = rates[name]
        if not isinstance(amount, int) or not 1 <= amount <= rate.amount:
            raise Rejected(
                f"amount must be a whole number from 1 to the {rate.amount:,} of {name}, not {amount!r}"
            )
        terms = Terms(amount=amount, rate=rate.amount, period=round(rate.per * 1000))
        # A retry calls the provider again, so it needs a turn of its own; a resumption keeps its turn.
        tries = self.attempt, self._attempt.past.deferrals
        await self._ask_store(Envelope("limit", to=f"rate:{name}", terms=terms), (amount, *tries))

    async def receive(self) -> Any:
        """Take this key's next message. It shares this task's result, or keeps its turn on a failure."""
        attempt = self._attempt
        self._require_outside_step("receive")
        if self.key is None:
            raise Rejected("receive takes the next message of a key, and this task has no key")
        # A cancelled call leaves its place, and any message it got, to the next one.
        place = next(place for place in count() if place not in self._receiving)
        self._receiving |= {place}
        journal, envelope = attempt.open_journal(), Envelope("receive", to="mail:receive")
        try:
            journal.name(envelope, b"", None, place)
            outcome = await journal.request(envelope, journal.find(envelope.id), cancels=False)
        except BaseException:
            self._receiving -= {place}
            raise
        message = result_of(outcome, attempt.host.target.payload)
        attempt.received = [*(attempt.received or ()), envelope.id]
        return message

    @overload
    async def ask_caller(self, question: Question[R], *, idempotency_key: str | None = None) -> Answer[R]: ...
    @overload
    async def ask_caller(self, question: str, *, idempotency_key: str | None = None) -> Answer[None]: ...
    async def ask_caller(self, question: object, *, idempotency_key: str | None = None) -> Answer[Any]:
        """Ask whoever sent the root of this tree, and wait with no slot. To A2A, that is `input-required`.

        If a person wrote this task, they are asked on the channel where they did.
        """
        if isinstance(question, str) and question.strip():
            question = Question(question)
        if not isinstance(question, Question):
            raise Rejected("ask_caller takes a Question, or text that is not empty")
        if self.sender and self.sender.startswith(PERSON):
            return await self.ask(self.sender, question, idempotency_key=idempotency_key)
        return await ask_caller(self._attempt, question, idempotency_key)

    async def _ask_store(self, envelope: Envelope, arguments: object) -> None:
        journal = self._attempt.open_journal()
        journal.name(envelope, repr(arguments).encode(), None)
        entry = (
            await journal.recall_sleep(envelope) if envelope.kind == "sleep" else journal.find(envelope.id)
        )
        outcome = await journal.request(envelope, entry)
        if outcome.causes:
            raise TaskFailed(outcome.causes)

    def _require_outside_step(self, name: str) -> None:
        self._attempt.require_open()
        if current_step.get():
            raise Rejected(
                f"ctx.{name} cannot be used inside a step, which a rerun skips: call it from the handler"
            )

    def _request(self, address: object, payload: object, options: Mapping[str, Any]) -> Request:
        request = super()._request(address, payload, options)
        envelope, own = request.envelope, self._attempt.envelope
        if envelope.terms and envelope.terms.budget and not envelope.terms.detach:
            raise Rejected("a budget belongs to a whole tree: set it on the root, or pass detach=True")
        if is_for_people(envelope.to) and isinstance(request.value, Question):
            terms_of(envelope).binds = True
        if self._attempt.span:
            self._session.tracing.mark_subtask(envelope, self._attempt.span)
        elif not self._attempt.past.linked:
            envelope.trace = own.trace
        return request

    def _ask(self, request: Request) -> Awaitable[Envelope]:
        return self._journal_naming(request).ask(request.envelope)

    async def _submit(self, request: Request) -> Task[Any]:
        await self._journal_naming(request).submit(request.envelope)
        return Subtask(self._attempt, request.envelope.id, request.target.result)

    def _journal_naming(self, request: Request) -> Journal:
        journal = self._attempt.open_journal()
        journal.name(request.envelope, request.canonical(), request.idempotency_key)
        if request.unfilled and not journal.was_asked(request.envelope.id):
            raise request.unfilled
        return journal

    async def _call_tool(self, name: str, address: str, keyed: bool, payload: Any, options: Options) -> Any:
        """A model never chooses a key, which could reach another user's state."""
        if keyed:
            options = {"key": self.key, **options}
        return await super()._call_tool(name, address, keyed, payload, options)
