"""Durable steps: a call whose result is stored, so that a rerun does not pay for it again."""

import asyncio
import inspect
import typing
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import TYPE_CHECKING, Any

from pydantic import PydanticUserError

from reach_fabric.fabric.agent import annotation_of
from reach_fabric.fabric.client.views import result_of
from reach_fabric.fabric.host.journal import current_step
from reach_fabric.fabric.target import codec_for, plain_json
from reach_fabric.protocols.codec import Codec
from reach_fabric.protocols.envelope import Envelope
from reach_fabric.protocols.errors import ConfigError, Rejected
from reach_fabric.protocols.options import check_text

if TYPE_CHECKING:
    from reach_fabric.fabric.host.attempt import Attempt


def _is_told_by_name(function: Callable[..., Any]) -> bool:
    """Whether its name and arguments are all that decide what it does."""
    if inspect.isbuiltin(function):
        return function.__self__ is None or inspect.ismodule(function.__self__)
    plain = inspect.unwrap(function)
    if inspect.ismethod(function) or not inspect.isfunction(plain):
        return False
    return plain.__name__ != "<lambda>" and not plain.__closure__


def _result_codec(function: Callable[..., Any], returns: Any, name: str) -> Codec[Any]:
    if returns is None:
        returns = annotation_of(
            function if inspect.isroutine(function) else type(function).__call__, "return"
        )
        if typing.get_origin(returns) in (Awaitable, Coroutine):
            returns = typing.get_args(returns)[-1]
    try:
        return codec_for(returns, f"the result of step {name}")
    except PydanticUserError:
        raise ConfigError(f"step {name} returns {returns!r}, which cannot be stored as JSON") from None


async def run_step(
    attempt: "Attempt",
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    idempotency_key: str | None,
    repeatable: bool,
    returns: Any,
) -> Any:
    call, limits, journal = partial(function, *args, **kwargs), attempt.session.limits, attempt.open_journal()
    name = getattr(function, "__qualname__", type(function).__qualname__)
    codec = _result_codec(function, returns, name)
    if idempotency_key is not None:
        check_text("idempotency_key", idempotency_key, limits)
        # A rerun goes by the key alone. Within one run, this tells two lambdas apart.
        arguments = str(id(getattr(function, "__code__", None))).encode()
    elif _is_told_by_name(function):
        given = plain_json(f"an argument of step {name}, which has no idempotency_key,")
        values = [getattr(function, "__module__", None), args, kwargs]
        arguments = given.canonical(values, given.dump(values, limits))
    else:
        raise Rejected(
            f"step {name} is a closure, lambda or bound method, so a rerun could not tell what it was given. "
            "Pass idempotency_key=..., or use a plain function with arguments."
        )
    envelope = Envelope("step", to=f"step:{name}")
    journal.name(envelope, arguments, idempotency_key)
    while begun := journal.keyed_steps.get(envelope.id):
        await begun.wait()
        if journal.keyed_steps.get(envelope.id) is begun:
            return result_of(await attempt.open_journal().outcome(envelope.id), codec)

    ended = asyncio.Event()
    if idempotency_key is not None:
        journal.keyed_steps[envelope.id] = ended
    try:
        if await journal.recall(envelope, repeatable):
            outcome = journal.outcome(envelope.id)
        else:
            outcome = await _perform(attempt, envelope, call, codec)
    except BaseException:
        journal.keyed_steps.pop(envelope.id, None)
        raise
    finally:
        ended.set()
    # The first run too gets the value that was stored, so both runs see the same.
    return result_of(await outcome, codec)


async def _perform(attempt: "Attempt", envelope: Envelope, call: Callable[[], Any], codec: Codec[Any]) -> Any:
    """Returns the wait for its result to be stored."""
    journal, outer = attempt.open_journal(), current_step.set(envelope.id)
    try:
        with attempt.session.tracing.tool(envelope.to.removeprefix("step:").rpartition("<locals>.")[2]):
            is_async = inspect.iscoroutinefunction(call)
            value = call() if is_async else await attempt.host.threads.run(call, outwait=False)
            if inspect.isawaitable(value):
                value = await value
        envelope.body = codec.encode(value, attempt.session.limits)
    except (Exception, asyncio.CancelledError) as error:
        journal.void_step(envelope, error)
        raise
    finally:
        current_step.reset(outer)
    return attempt.open_journal().request(envelope, None, cancels=False)
