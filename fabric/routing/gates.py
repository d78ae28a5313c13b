"""A user's gates, each asked once about each message to a person."""

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from reach_fabric.fabric.host.context import Context
from reach_fabric.fabric.routing.case import Case
from reach_fabric.fabric.routing.route import Note
from reach_fabric.fabric.target import Target, codec_for
from reach_fabric.protocols.errors import TaskFailed
from reach_fabric.protocols.gates import Outgoing, Verdict
from reach_fabric.protocols.outcomes import Permanent
from reach_fabric.protocols.wording import clip, suggest

logger = logging.getLogger("reach_fabric")

GateFunction = Callable[[Outgoing], Verdict | Awaitable[Verdict | None] | None]
ATTEMPTS, TIMEOUT = 3, 30


@dataclass(frozen=True)
class Gate:
    name: str
    function: GateFunction | None = None
    """None for the agent of that name."""


async def _call(function: GateFunction, outgoing: Outgoing) -> Any:
    async with asyncio.timeout(TIMEOUT):
        is_async = inspect.iscoroutinefunction(function)
        verdict = function(outgoing) if is_async else await asyncio.to_thread(function, outgoing)
        return await verdict if inspect.isawaitable(verdict) else verdict


async def _ask_function(ctx: Context, name: str, function: GateFunction, outgoing: Outgoing) -> Any:
    """Tried again here, since failures of the router itself would open its breaker for everyone."""
    attempt = 1
    while True:
        try:
            return await _call(function, outgoing)
        except Exception as error:
            logger.warning("gate %s failed on task %s", name, ctx.task_id, exc_info=error)
            if attempt == ATTEMPTS or isinstance(error, Permanent):
                raise Permanent(f"gate {name} failed: {type(error).__name__}: {error}") from None
            await ctx.sleep(ctx.limits.backoff * attempt)
            attempt += 1


async def _verdict(ctx: Context, gate: Gate, outgoing: Outgoing) -> Verdict | None:
    if gate.function:
        verdict = await _ask_function(ctx, gate.name, gate.function, outgoing)
        if verdict is None or isinstance(verdict, Verdict):
            return verdict
        raise Permanent(f"gate {gate.name} must return a Verdict or None, not {clip(repr(verdict), 100)}")
    target: Target[Outgoing, Verdict | None] = Target(
        gate.name, codec_for(Outgoing, "the outgoing message"), codec_for(Verdict | None, "the verdict")
    )
    try:
        return await ctx.ask(target, outgoing, key=outgoing.person, idempotency_key="gate")
    except TaskFailed as failure:
        raise Permanent(f"gate {gate.name} failed: {failure.causes[0].message}") from failure


def _outgoing(case: Case) -> Outgoing:
    person, delivery = case.person, case.delivery
    limits = [allowed for allowed in (delivery.message.channels, case.route.channels) if allowed is not None]
    return Outgoing(
        person=person.id,
        message=delivery.message,
        priority=delivery.priority,
        channels=tuple(name for name in person.addresses if all(name in allowed for allowed in limits)),
        sender=delivery.sender,
        conversation=delivery.conversation,
        is_reply=bool(case.via),
        tags=person.tags,
        timezone=person.timezone,
        language=person.language,
    )


def _obey(case: Case, name: str, verdict: Verdict) -> None:
    route, now = case.route, case.view.now
    why = f"{name}: {verdict.reason}" if verdict.reason else f"{name} said so"
    if verdict.action == "hold":
        due = verdict.until.timestamp() * 1000 if verdict.until else now + (verdict.seconds or 0) * 1000
        route.not_before = max(route.not_before or (0, ""), (round(due), why))
    elif verdict.action == "reroute":
        for channel in verdict.channels:
            if channel not in case.settings.channels:
                nearest = suggest(channel, case.settings.channels)
                raise Permanent(f"gate {name} chose {channel!r}, which is not a channel. {nearest}")
        route.channels = [c for c in verdict.channels if route.channels is None or c in route.channels]
        route.add(Note("gate", "rerouted", why, verdict.channels[0]), now)
    else:
        route.add(Note("gate", "passed", why if verdict.reason else name), now)


async def pass_gates(ctx: Context, gates: Sequence[Gate], case: Case) -> Note | None:
    """Write the verdicts into the case's route. Returns why the message is dropped, if it is."""
    for gate in gates:
        verdict = await _verdict(ctx, gate, _outgoing(case)) or Verdict(action="pass")
        if verdict.action == "drop":
            return Note("gate", "dropped", f"{gate.name}: {verdict.reason or 'it gave no reason'}")
        _obey(case, gate.name, verdict)
    case.route.is_admitted = True
    return None
