"""Wraps an app's handlers, so that each run leaves evidence and each commit carries a receipt."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from zlib import crc32

import msgspec

from reach_fabric.drill.evidence import Accepted, Began, Raised, Receipt, Returned, Sent, testify
from reach_fabric.fabric.agent import Agent
from reach_fabric.fabric.client.sender import Request
from reach_fabric.fabric.client.task import Task
from reach_fabric.fabric.client.tools import Tools
from reach_fabric.fabric.host.context import Context
from reach_fabric.fabric.plan import Plan
from reach_fabric.protocols.address import PERSON
from reach_fabric.protocols.delivery import Delivery, DeliveryRecord
from reach_fabric.protocols.envelope import Envelope, Terms
from reach_fabric.protocols.identity import random_id
from reach_fabric.testing.capture import stand_in

AUDITOR = "reach-drill.auditor"


def lane_of(address: str, key: str | None, priority: str | None = None) -> str | None:
    """Tasks in one lane must commit in the order they were sent."""
    if address.startswith(PERSON):
        return f"{address}/{priority or 'normal'}"
    return key and f"{address}/{key}"


def _checksum(state: str | None) -> int:
    return crc32((state or "").encode())


class _WitnessedContext(Context[Any]):
    evidence: str
    result: object = None

    async def _submit(self, request: Request) -> Task[Any]:
        task = await super()._submit(request)
        testify(self.evidence, Accepted(task.id, request.envelope.to))
        return task

    async def tools(self) -> Tools:
        described = [tool for tool in await self._session.store.tools() if AUDITOR not in tool]
        return Tools.described(described, self._call_tool)

    def attach_receipt(self) -> None:
        attempt, lane = self._attempt, lane_of(self.address, self.key, self.priority)
        tells = attempt.tells or []
        receipt = Receipt(self.task_id, self.address, random_id(), lane)
        if self.address.startswith(PERSON):
            # One that waited for a person had left its lane, and one that a gate dropped needs no send.
            status = self.result.status if isinstance(self.result, DeliveryRecord) else None
            receipt.is_sent = status == "sent"
            receipt.lane = lane if receipt.is_sent else None
        # The store drops a tell whose idempotency key it has seen, so such a one is not owed.
        receipt.tells = [self._owed(tell) for tell in tells if not (tell.terms and tell.terms.once)]
        if codec := attempt.host.state:
            receipt.read = _checksum(attempt._stored_state)
            receipt.wrote = _checksum(codec.encode(self.state, self.limits))
        # Unlike `tell`, this gives each run's receipt its own id, and counts towards no limit of the task.
        body = json.dumps(msgspec.json.encode(receipt).decode())
        attempt.tells = [
            *tells,
            Envelope("dispatch", receipt.run, AUDITOR, body, lane, terms=Terms(detach=True)),
        ]

    def _owed(self, tell: Envelope) -> Accepted:
        terms = tell.terms or Terms()
        if terms.delay or terms.due:
            return Accepted(tell.id, tell.to)
        priority = tell.priority or (None if terms.detach else self.priority)
        return Accepted(tell.id, tell.to, lane_of(tell.to, tell.key, priority))


class _Witness:
    def __init__(self, agent: Agent[Any, Any], evidence: str) -> None:
        self._handler, self._evidence = agent.build(), evidence
        if hasattr(self._handler, "aclose"):
            self.aclose = self._handler.aclose

    @contextmanager
    def _watching(self, ctx: Context[Any]) -> Iterator[_WitnessedContext]:
        witnessed, has_state = _WitnessedContext(ctx._attempt), hasattr(ctx, "state")
        witnessed.evidence = self._evidence
        if has_state:
            witnessed.state = ctx.state
        testify(self._evidence, Began(ctx.task_id, ctx.address))
        try:
            yield witnessed
        except Exception:
            testify(self._evidence, Raised())
            raise
        if has_state:
            ctx.state = witnessed.state
        witnessed.attach_receipt()
        testify(self._evidence, Returned(os.getpid()))


class AsyncWitness(_Witness):
    async def __call__(self, ctx: Context[Any], payload: Any) -> Any:
        with self._watching(ctx) as witnessed:
            witnessed.result = await self._handler(witnessed, payload)
        return witnessed.result


class PlainWitness(_Witness):
    def __call__(self, ctx: Context[Any], payload: Any) -> Any:
        with self._watching(ctx) as witnessed:
            return self._handler(witnessed, payload)


class Auditor:
    def __init__(self, evidence: str) -> None:
        self._evidence = evidence

    async def __call__(self, ctx: Context, body: str) -> None:
        testify(self._evidence, msgspec.json.decode(body, type=Receipt))


async def note_send(evidence: str, channel: str, delivery: Delivery) -> None:
    testify(evidence, Sent(delivery.id))


def witnessed(plan: Plan, evidence: str) -> Plan:
    """The plan with every handler wrapped, a fixed number of replicas, an auditor, and no schedule."""
    hosted = [
        stand_in(
            agent,
            AsyncWitness if agent.is_async else PlainWitness,
            (agent, evidence),
            replicas=max(agent.policy.replicas.least, min(agent.policy.replicas.most, 2)),
        )
        for agent in plan.hosted
    ]
    auditor = Agent[str, None](Auditor, {"name": AUDITOR, "attempts": 1000}, arguments=(evidence,))
    # No receipt comes for a captured send, and no caller but the drill.
    services = [service for service in plan.services if not service.needs_agents]
    return replace(plan.with_throwaway_files(), hosted=[*hosted, auditor], schedules=[], services=services)
