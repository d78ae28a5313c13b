"""One request's caller and agent, and what it takes to start, answer and follow their tasks."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, cast

from a2a import types
from a2a.utils.errors import InvalidParamsError, UnsupportedOperationError
from starlette.requests import Request

from reach_fabric.adapters.a2a import pushes
from reach_fabric.adapters.a2a.cards import Served
from reach_fabric.adapters.a2a.intake import check_message, given_in, payload_in
from reach_fabric.adapters.a2a.sealing import Seal
from reach_fabric.adapters.a2a.views import Update, Updates, stored_form
from reach_fabric.adapters.gateway.door import caller_of, gateway_of
from reach_fabric.adapters.gateway.submitting import checked, idempotency_key
from reach_fabric.fabric.client.asked import asked_in, give_answer
from reach_fabric.fabric.client.submission import Submission
from reach_fabric.fabric.client.views import event_of
from reach_fabric.fabric.store.dialogues import DialogueRecord, Dialogues, Opening, Viewer
from reach_fabric.protocols.errors import Rejected
from reach_fabric.protocols.identity import derived_id, random_id

_LOOK_FOR_HANG_UP = 15


class Call:
    def __init__(self, request: Request, agent: Served, seal: Seal) -> None:
        self.agent, self.seal, self._request = agent, seal, request
        self.caller, self.gateway = caller_of(request), gateway_of(request)
        viewer = Viewer(agent.name, None if self.caller.is_operator else self.caller.name)
        self.dialogues = Dialogues(self.gateway.session.store, viewer)

    async def given(self, parameter: str) -> Any:
        """As it was sent. The SDK reads an unknown name of a state as no filter at all."""
        if self._request.method == "GET":
            return self._request.query_params.get(parameter)
        return ((await self._request.json()).get("params") or {}).get(parameter)

    async def take(self, params: types.SendMessageRequest) -> tuple[str, int | None]:
        """Returns the task's id and how many events it had before the message, or None for a repeat."""
        check_message(params.message)
        config = None
        if params.configuration.HasField("task_push_notification_config"):
            config = await pushes.checked(
                params.configuration.task_push_notification_config, self.gateway.urls
            )
        if params.message.task_id:
            return params.message.task_id, await self._answer(params.message, config)
        return await self._start(params.message, config)

    async def _start(self, message: types.Message, config: pushes.Config | None) -> tuple[str, int | None]:
        agent, caller, headers = self.agent, self.caller, dict(self._request.scope["headers"])
        once = idempotency_key(headers)
        # A repeat must ask for the very same, its key included.
        context = message.context_id or (derived_id(caller.name, agent.name, once) if once else random_id())
        given = Submission(
            to=agent.name,
            payload=payload_in(message, agent.payload),
            conversation=context,
            key=context if agent.keyed else None,
        )
        request = checked(caller.fabric, given, once, headers)
        push = (config.id, self.seal.close(config)) if config else None
        opening = Opening(caller.name, context, self._stored(message), push)
        verdict = await self.dialogues.open(request.envelope, opening)
        return (await caller.fabric._task_for(request, verdict)).id, 0 if verdict == 0 else None

    def _stored(self, message: types.Message) -> str:
        if (size := message.ByteSize()) > (most := self.gateway.session.limits.payload):
            raise Rejected(f"the message is {size:,} bytes, over the limit of {most:,} (limits.payload)")
        return stored_form(message)

    async def _answer(self, message: types.Message, config: pushes.Config | None) -> int | None:
        record = await self.dialogues.read(message.task_id, with_result=False)
        if message.context_id not in ("", record.context):
            raise InvalidParamsError("the message's contextId is not that of its task")
        stored = self._stored(message)
        digest = derived_id(stored)
        if digest == record.answered:
            return None
        if record.state != "asking" or record.note is None:
            why = "asks for no input now" if record.state == "working" else "has ended"
            raise UnsupportedOperationError(
                f"the task {why}. Leave taskId out to start another in its context."
            )
        asked = asked_in(event_of(*record.note))
        given = given_in(message, asked.schema)
        if config:
            await self.put_push(record.id, config)
        return await give_answer(self.gateway.session, record.id, asked, given, (stored, digest))

    async def put_push(self, task_id: str, config: pushes.Config) -> None:
        if not await self.dialogues.put_push(task_id, config.id, self.seal.close(config)):
            raise Rejected("the task has as many push configs as it may. Delete one first.")

    async def until_stopped(self, task_id: str, history: int) -> DialogueRecord:
        """Its end or its question. If the gateway stops first, the caller at least learns the task's id."""
        session, waits = self.gateway.session, self.gateway.waits
        stopping = session.loop.create_future()
        waits.add(stopping)
        try:
            while not stopping.done():
                # Listen first and read second, so that no change falls between the two.
                stirred = session.loop.create_future()
                session.stirs.add(task_id, stirred)
                try:
                    if record := await self.dialogues.read_unless_working(task_id, history):
                        return record
                    either = {stirred, stopping}
                    done, _ = await asyncio.wait(
                        either, timeout=_LOOK_FOR_HANG_UP, return_when="FIRST_COMPLETED"
                    )
                finally:
                    session.stirs.discard(task_id, stirred)
                if not done and await self._request.is_disconnected():
                    break
        finally:
            waits.discard(stopping)
        return await self.dialogues.read(task_id, history)

    async def updates(self, record: DialogueRecord) -> AsyncGenerator[Update]:
        """Those that follow `record`, to the task's end."""
        updates = Updates(record)
        async with aclosing(cast(Any, self.caller.fabric.task(record.id).events())) as events:
            async for event in events:
                for update in updates.of(event):
                    yield update
