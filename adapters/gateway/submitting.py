"""Submitting a task, and waiting a while for its result."""

import asyncio
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal

import msgspec
from pydantic import ValidationError
from starlette.types import Receive, Scope, Send

from reach_fabric.adapters.gateway.answers import Refusal, encode, error_response
from reach_fabric.adapters.gateway.door import Gateway, caller_of
from reach_fabric.fabric.client.fabric import Fabric
from reach_fabric.fabric.client.sender import Request
from reach_fabric.fabric.client.submission import Submission, request_for
from reach_fabric.fabric.client.task import Task
from reach_fabric.fabric.store.link import settle
from reach_fabric.protocols.envelope import Envelope
from reach_fabric.protocols.errors import Cause, Reason, Rejected
from reach_fabric.protocols.events import ENDED
from reach_fabric.protocols.wording import explain

LONGEST_WAIT = 300

_PLAIN_WAIT = re.compile(rb"(?:wait=(\d{1,3}))?")
_HEADERS = (b"content-type", b"application/json"), (b"cache-control", b"no-store")


class Failure(msgspec.Struct):
    code: Reason
    message: str
    causes: list[Cause]


class Outcome(msgspec.Struct, omit_defaults=True):
    """A task that is `done` has a `result`, and one that is `failed` or `cancelled` an `error`."""

    id: str
    state: Literal["open", "done", "failed", "cancelled"]
    result: Any = msgspec.UNSET
    error: Failure | None = None


def outcome_of(task_id: str, end: Envelope | None) -> Outcome:
    if end is None:
        return Outcome(task_id, "open")
    if not end.causes:
        return Outcome(task_id, "done", msgspec.Raw(end.body or "null"))
    failure = Failure(end.causes[0].reason, end.causes[0].message, end.causes)
    return Outcome(task_id, "cancelled" if failure.code == "cancelled" else "failed", error=failure)


def parse(body: bytes) -> Submission:
    try:
        return Submission.model_validate_json(body)
    except ValidationError as error:
        raise Refusal(422, "invalid", explain(error)) from None


def idempotency_key(headers: Mapping[bytes, bytes]) -> str | None:
    if (given := headers.get(b"idempotency-key")) is None:
        return None
    # The draft standard puts it in quotes, and most callers do not.
    return given.decode(errors="surrogateescape").removeprefix('"').removesuffix('"')


def checked(fabric: Fabric, given: Submission, once: str | None, headers: Mapping[bytes, bytes]) -> Request:
    if once is not None:
        if given.idempotency_key not in (None, once):
            raise Rejected("the Idempotency-Key header and the body's idempotency_key differ")
        given.idempotency_key = once
    return request_for(fabric, given, headers)


async def submit(scope: Scope, headers: Mapping[bytes, bytes], given: Submission, wait: float) -> Outcome:
    fabric, gateway = caller_of(scope).fabric, scope["gateway"]
    request = checked(fabric, given, idempotency_key(headers), headers)
    if not wait:
        return Outcome((await fabric._submit(request)).id, "open")
    verdict = await _post_and_wait(gateway, request.envelope, wait)
    if verdict is None or isinstance(verdict, Envelope):
        return outcome_of(request.envelope.id, verdict)
    return await wait_for(gateway, await fabric._task_for(request, verdict), wait)


async def _post_and_wait(gateway: Gateway, envelope: Envelope, wait: float) -> Any:
    """Its end, None if it is stored and still open, or else the store's verdict. It takes one round trip."""
    session, timer = gateway.session, None
    ended = session.loop.create_future()

    def on_verdict(verdict: Any) -> None:
        nonlocal timer
        if verdict != 0:
            settle(ended, verdict)
        elif not ended.done():
            timer = session.loop.call_later(wait, settle, ended, None)
            gateway.waits.add(ended)

    session.store.post(envelope, True, on_verdict)
    session.outcomes.add(envelope.id, ended)
    try:
        return await ended
    finally:
        session.outcomes.discard(envelope.id, ended)
        if timer:
            timer.cancel()
            gateway.waits.discard(ended)


async def wait_for(gateway: Gateway, task: Task[Any], wait: float) -> Outcome:
    is_open = (await task.status()).state not in ENDED
    if is_open and not wait:
        return outcome_of(task.id, None)
    ending, stopping = asyncio.create_task(task._outcome()), gateway.session.loop.create_future()
    gateway.waits.add(stopping)
    try:
        patience = wait if is_open else LONGEST_WAIT
        await asyncio.wait([ending, stopping], timeout=patience, return_when=asyncio.FIRST_COMPLETED)
        with suppress(asyncio.InvalidStateError):
            return outcome_of(task.id, ending.result())
        return outcome_of(task.id, None)
    finally:
        ending.cancel()
        gateway.waits.discard(stopping)


async def submit_directly(
    scope: Scope, headers: Mapping[bytes, bytes], body: bytes, receive: Receive, send: Send
) -> bool:
    """Serve the usual `POST /v1/tasks` without FastAPI, which would cost more than all the rest of an ask."""
    if scope["path"] != "/v1/tasks" or scope["method"] != "POST":
        return False
    plain = _PLAIN_WAIT.fullmatch(scope["query_string"])
    if not plain or (wait := int(plain[1] or 0)) > LONGEST_WAIT:
        return False
    try:
        outcome = await submit(scope, headers, parse(body), wait)
    except Exception as error:
        await error_response(error)(scope, receive, send)
        return True
    answer, status = encode(outcome), 202 if outcome.state == "open" else 200
    head = [*_HEADERS, (b"content-length", b"%d" % len(answer))]
    await send({"type": "http.response.start", "status": status, "headers": head})
    await send({"type": "http.response.body", "body": answer})
    return True
